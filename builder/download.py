"""Fetch one URL to a file. The pool checks what arrives."""

import errno
import re
import time
from pathlib import Path
from urllib.parse import unquote, urlsplit

import requests

from ..core.findings import Failure, Finding, Stage
from ..core.secrets import redact
from ..core.wait import Deadline

SIZE_LIMIT = 4 * 1024**3
_SECONDS = 1800
_PAUSES = (0.2, 1, 3)
_PASSING = (429, 500, 502, 503, 504)
_NETWORK_FIX = "Check the network and the server, then run again. What has arrived whole is kept."


def fetch(url: str, to: Path, *, fix: str, limit: int = SIZE_LIMIT) -> None:
    """`fix` is for a file that is not there."""
    try:
        if url.startswith("file:"):
            with Path(unquote(urlsplit(url).path)).open("rb") as source, to.open("wb") as file:
                while file.tell() <= limit and (chunk := source.read(1 << 20)):
                    file.write(chunk)
        else:
            _with_retries(url, to, limit)
    except OSError as error:  # the errors of requests are OSErrors too
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
            raise OSError(error.errno, error.strerror, str(to)) from error
        message = redact(f"Cannot fetch {url}: {_reason(error)}.")
        raise Failure(Finding(Stage.ARTIFACT, message, _NETWORK_FIX if _may_pass(error) else fix)) from error


def _with_retries(url: str, to: Path, limit: int) -> None:
    deadline = Deadline(_SECONDS)
    for pause in _PAUSES:
        try:
            return _get(url, to, limit, deadline)
        except requests.RequestException as error:
            if not _may_pass(error) or isinstance(error, requests.Timeout):
                raise
        time.sleep(pause)
    return _get(url, to, limit, deadline)


def _get(url: str, to: Path, limit: int, deadline: Deadline) -> None:
    as_stored = {"Accept-Encoding": "identity"}
    with (
        requests.get(url, stream=True, timeout=(30, 120), headers=as_stored) as response,
        to.open("wb") as file,
    ):
        response.raise_for_status()
        for chunk in response.iter_content(1 << 20):
            file.write(chunk)
            if deadline.passed:
                raise requests.Timeout
            if file.tell() > limit:
                raise OSError(f"it is larger than {limit:,} bytes")


def _may_pass(error: OSError) -> bool:
    if isinstance(error, requests.HTTPError):
        return error.response is not None and error.response.status_code in _PASSING
    return isinstance(error, requests.RequestException)


def _reason(error: OSError) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server answers {error.response.status_code} {error.response.reason}"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the download was cut short"
    if isinstance(error, requests.Timeout):
        return "the server took too long"
    # requests wraps the system's own words in several layers.
    inner = re.search(r"\[(?:Errno -?\d+|SSL: \w+)\] ([^'\"(]+)", str(error))
    return inner[1].strip(" :") if inner else str(error)
