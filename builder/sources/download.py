"""Fetch one URL to a file. The pool checks what arrives."""

from collections.abc import Iterator
from pathlib import Path

from ...core import network
from ...core.findings import Failure, Finding, Stage
from ...core.secrets import Url

SIZE_LIMIT = 4 * 1024**3
_SECONDS = 1800


def fetch(url: str, to: Path, *, fix: str, limit: int = SIZE_LIMIT) -> None:
    """`fix` is for a file that is not there."""

    def save(pieces: Iterator[bytes]) -> None:
        with to.open("wb") as file:
            file.writelines(pieces)

    url = Url(url)
    try:
        network.download(url, save, limit=limit, seconds=_SECONDS)
    except network.Unavailable as error:
        raise Failure(Finding(Stage.ARTIFACT, f"Cannot fetch {url}: {error}.", error.fix or fix)) from None
    except OSError as error:  # a failed write names no file
        raise OSError(error.errno, error.strerror, str(to)) from error
