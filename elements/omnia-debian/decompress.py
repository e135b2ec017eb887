"""Copy Debian packages with their members decompressed: decompress.py FROM TO.

dpkg decompresses one package at a time, and waits for it. This uses every core, and runs beside dpkg.
"""

import lzma
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HEADER = 60  # of an `ar` member: the name is in its first 16 bytes, and the size in bytes 48 to 58


def decompress(deb: Path, to: Path) -> None:
    with deb.open("rb") as source, to.open("wb") as out:
        out.write(source.read(8))
        while header := source.read(HEADER):
            name, size = header[:16].rstrip(b" /"), int(header[48:58])
            data = source.read(size + size % 2)[:size]
            start = out.seek(HEADER, os.SEEK_CUR)
            if name.endswith(b".xz"):
                xz = lzma.LZMADecompressor()
                while not xz.eof:
                    if xz.needs_input and not data:
                        raise EOFError(f"{deb} is cut short")
                    out.write(xz.decompress(data, 1 << 20))
                    data = b""
            else:
                out.write(data)
            size = out.tell() - start
            out.write(b"\n" * (size % 2))
            out.flush()
            header = name.removesuffix(b".xz").ljust(16) + header[16:48] + b"%-10d`\n" % size
            os.pwrite(out.fileno(), header, start - HEADER)


if __name__ == "__main__":
    origin, target = map(Path, sys.argv[1:])
    target.mkdir()
    largest_first = sorted(origin.iterdir(), key=lambda deb: -deb.stat().st_size)
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 8)) as workers:
        list(workers.map(lambda deb: decompress(deb, target / deb.name), largest_first))
