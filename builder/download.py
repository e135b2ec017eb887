"""Fetch one URL to a file. The pool checks what arrives."""

from pathlib import Path
from urllib.parse import unquote, urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry

from ..core.findings import Failure, Finding, Stage
from ..core.secrets import redact
from ..core.wait import Deadline

SIZE_LIMIT = 4 * 1024**3
_SECONDS = 1800


def fetch(url: str, to: Path, *, fix: str, limit: int = SIZE_LIMIT) -> None:
    try:
        if url.startswith("file:"):
            with Path(unquote(urlsplit(url).path)).open("rb") as source, to.open("wb") as file:
                while file.tell() <= limit and (chunk := source.read(1 << 20)):
                    file.write(chunk)
        else:
            _get(url, to, limit)
    except OSError as error:  # the errors of requests are OSErrors too
        raise Failure(Finding(Stage.ARTIFACT, redact(f"Cannot fetch {url}: {error}"), fix)) from error


def _get(url: str, to: Path, limit: int) -> None:
    deadline = Deadline(_SECONDS)
    retry = Retry(total=3, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504))
    with requests.Session() as session, to.open("wb") as file:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry))
        response = session.get(url, stream=True, timeout=120)
        response.raise_for_status()
        for chunk in response.iter_content(1 << 20):
            file.write(chunk)
            if deadline.passed or file.tell() > limit:
                raise OSError(f"it took over {_SECONDS} s, or is larger than {limit:,} bytes")
