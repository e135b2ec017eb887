"""Standard streams that are full or closed must not stop the work, or change how it is said to end."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast


class Guarded:
    """Once a write fails, the rest goes nowhere."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._error: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._failing():
            self._stream.write(text)
        return len(text)

    def writelines(self, lines: Iterator[str]) -> None:
        self.write("".join(lines))

    def flush(self) -> None:
        with self._failing():
            self._stream.flush()

    def loss(self) -> OSError | None:
        """Why something that was wanted was not written. It is told once."""
        self.flush()
        error, self._error = self._error, None
        # A reader that has left, as `| head` does, or that never was, wants no more.
        return None if error and error.errno in (errno.EPIPE, errno.EBADF) else error

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._error = error
            # Or Python tries the same bytes again as it exits.
            nowhere = os.open(os.devnull, os.O_WRONLY)
            os.dup2(nowhere, self._stream.fileno())
            os.close(nowhere)


@contextmanager
def guarded() -> Iterator[Guarded]:
    """Yields standard output."""
    if isinstance(sys.stdout, Guarded):
        yield sys.stdout
        return
    _open_closed()
    out, err = Guarded(sys.stdout), Guarded(sys.stderr)
    with ExitStack() as stack:
        for stream, redirect in ((out, redirect_stdout), (err, redirect_stderr)):
            stack.enter_context(redirect(cast(TextIO, stream)))
            stack.callback(stream.flush)
        yield out


def _open_closed() -> None:
    """In this order each gets its own number back, which the next file that we open would take."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            os.set_inheritable(number := os.open(os.devnull, os.O_RDWR), True)
            setattr(sys, name, os.fdopen(number, mode, errors="backslashreplace", closefd=False))
