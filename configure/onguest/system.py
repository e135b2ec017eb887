"""Files and programs of the guest."""

import contextlib
import hashlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypedDict

STATE = Path("/var/lib/omnia-guest")
ENVIRONMENT = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": "/root",
    "LC_ALL": "C.UTF-8",
}
OUTPUT_LIMIT = 8 << 20
children: set["subprocess.Popen[bytes]"] = set()


class Exit(TypedDict):
    code: int
    stdout: str
    stderr: str


def until(probe: Callable[[], object], seconds: float) -> bool:
    """`core.wait`, which the guest does not have."""
    deadline = time.monotonic() + seconds
    while not (done := bool(probe())) and time.monotonic() < deadline:
        time.sleep(0.05)
    return done


def read(path: str | Path) -> str | None:
    try:
        with Path(path).open("rb") as file:
            return file.read(OUTPUT_LIMIT).decode(errors="replace")
    except OSError:
        return None


def tail(path: Path, size: int) -> str:
    """The whole lines among the last `size` bytes."""
    with path.open("rb") as file:
        if start := max(0, os.fstat(file.fileno()).st_size - size):
            file.seek(start)
            file.readline()
        return file.read(size).decode(errors="replace")


def read_many(paths: list[str]) -> dict[str, str | None]:
    return {path: read(path) for path in paths}


def write(path: str, text: str, mode: int = 0o600) -> None:
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    # The leading dot hides the draft from the kubelet and from containerd.
    draft = target.with_name(f".{target.name}.draft")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(text.encode())
        file.flush()
        os.fchmod(file.fileno(), mode)
        os.fsync(file.fileno())
    draft.replace(target)


def run(argv: Sequence[str], seconds: float, stdin: str = "") -> Exit:
    pipe = subprocess.PIPE
    try:
        child = subprocess.Popen(
            argv, stdin=pipe, stdout=pipe, stderr=pipe, env=ENVIRONMENT, start_new_session=True
        )
    except OSError as error:
        return {"code": 127, "stdout": "", "stderr": str(error)}
    children.add(child)
    try:
        out, err = child.communicate(stdin.encode(), seconds)
    except subprocess.TimeoutExpired:
        _kill(child)
        out, err = child.communicate()
        err += f"\nstopped after {seconds:g} s".encode()
    finally:
        children.discard(child)
    return {
        "code": child.returncode,
        "stdout": out[-OUTPUT_LIMIT:].decode(errors="replace"),
        "stderr": err[-OUTPUT_LIMIT:].decode(errors="replace"),
    }


def _kill(child: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)


def end_children(grace: float) -> None:
    """Let a short kubeadm phase finish, but leave nothing to race with the next run."""
    until(lambda: not children, grace)
    for child in list(children):
        _kill(child)


def processes() -> dict[int, str]:
    """Every process's name, which the kernel cuts to 15 characters."""
    ids = (int(entry.name) for entry in Path("/proc").glob("[0-9]*"))
    return {pid: (read(f"/proc/{pid}/comm") or "").strip() for pid in ids}


def _digest(files: list[dict[str, Any]]) -> str:
    return hashlib.sha256(repr([(f["path"], f["text"]) for f in files]).encode()).hexdigest()


def installed(name: str, files: list[dict[str, Any]]) -> bool:
    """Whether these files are in place, and the commands that follow them ran to the end."""
    same = all(read(file["path"]) == file["text"] for file in files)
    return same and read(STATE / "installed" / name) == _digest(files)


def altered(name: str, paths: list[str]) -> bool:
    """Whether a set's files differ from what was installed, by whichever version."""
    return read(STATE / "installed" / name) != _digest([{"path": path, "text": read(path)} for path in paths])


def install(name: str, files: list[dict[str, Any]], then: Sequence[Sequence[str]], seconds: float) -> Exit:
    stamp = STATE / "installed" / name
    stamp.unlink(missing_ok=True)
    for file in files:
        write(**file)
    for argv in then:
        result = run(argv, seconds)
        if result["code"]:
            return result
    write(str(stamp), _digest(files))
    return {"code": 0, "stdout": "", "stderr": ""}
