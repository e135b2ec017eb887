"""Name the guest's files that differ between two disks, without mounting either."""

import shutil
from pathlib import Path

from ...core import process
from ...core.findings import Stage
from ..store import tree
from . import disk

_ASPECTS = ("content", "mode", "owner", "group", "time")


def disks(first: Path, second: Path, work: Path) -> list[str]:
    """Each is a qcow2 or a compressed raw disk."""
    before, after = (_describe(each, work / "unpacked") for each in (first, second))
    found = []
    for name in sorted(before | after):
        if name not in after or name not in before:
            found.append(f"/{name} (only in the {'release' if name in before else 'rebuild'})")
        elif aspects := [
            what for what, a, b in zip(_ASPECTS, before[name], after[name], strict=True) if a != b
        ]:
            found.append(f"/{name} ({', '.join(aspects)})")
    return found


def _describe(image: Path, work: Path) -> dict[str, tuple[str, int, int, int, int]]:
    def run(*argv: str | Path) -> None:
        process.run(argv, stage=Stage.ARTIFACT, timeout=1800, cwd=work)

    (work / "tree").mkdir(parents=True)
    if image.suffix == ".qcow2":
        run("qemu-img", "convert", "-f", "qcow2", "-O", "raw", image.absolute(), "raw")
    else:
        run("zstd", "-q", "-d", "--sparse", image.absolute(), "-o", "raw")
    run("debugfs", "-R", "rdump / tree", f"raw?offset={disk.ROOT_START}")
    (work / "esp").mkdir()
    run("mcopy", "-s", "-m", "-i", f"raw@@{disk.ESP_START}", "::/*", "esp")
    described = tree.describe(work / "tree") | {f"efi/{n}": v for n, v in tree.describe(work / "esp").items()}
    # These have the time at which they were copied out, or made by mkfs.
    timeless = {
        name: (*values[:4], 0)
        for name, values in described.items()
        if name.startswith(("efi/", "lost+found")) or (work / "tree" / name).is_symlink()
    }
    shutil.rmtree(work)
    return described | timeless
