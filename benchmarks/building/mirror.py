"""A Debian mirror on loopback that keeps what it fetches, so that no timed run waits for the network."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, unquote

from omnia_guest.builder import debian
from omnia_guest.builder.sources import download
from omnia_guest.builder.sources.lock import Lock
from omnia_guest.builder.store import pool
from omnia_guest.core import events, files
from omnia_guest.core.findings import Failure

T = TypeVar("T")


class Mirror(ThreadingHTTPServer):
    def __init__(self, folder: Path, upstream: debian.Mirrors, lock: Lock) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.upstream, self.downloads = folder, upstream, 0
        self.pooled = {(each.archive, each.path): pool.folder() / each.sha256 for each in lock.debian}

    def url(self, archive: str) -> str:
        return f"http://127.0.0.1:{self.server_port}/{archive}"

    def file(self, archive: str, path: str) -> Path | None:
        kept = self.pooled.get((archive, path), self.folder / archive / path)
        if not kept.is_file():
            with files.scratch(self.folder) as work:
                try:
                    download.fetch(f"{getattr(self.upstream, archive)}/{quote(path)}", work / "file", fix="")
                except Failure:
                    return None
                kept.parent.mkdir(parents=True, exist_ok=True)
                (work / "file").replace(kept)
            self.downloads += 1
        return kept

    def warm(self, run: Callable[[], T]) -> T:
        """The result of a run that downloaded nothing."""
        for _ in range(3):
            before, result = self.downloads, run()
            if self.downloads == before:
                return result
            events.note(f"That run downloaded {self.downloads - before} files, so it is repeated")
        raise RuntimeError("every run downloads more")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Mirror

    def do_GET(self) -> None:
        asked = re.fullmatch(r"/(main|security)/+((?:dists|pool)(?:/\w[^/]*)+)", unquote(self.path))
        path = asked and self.server.file(asked[1], asked[2])
        self.send_response(200 if path else 404)
        self.send_header("Content-Length", str(path.stat().st_size if path else 0))
        self.end_headers()
        if path:
            with path.open("rb") as file:
                self.connection.sendfile(file)

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def serving(folder: Path, upstream: debian.Mirrors, lock: Lock) -> Iterator[Mirror]:
    with Mirror(folder, upstream, lock) as mirror:
        threading.Thread(target=mirror.serve_forever, daemon=True).start()
        try:
            yield mirror
        finally:
            mirror.shutdown()
