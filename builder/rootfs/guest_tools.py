"""Run a built tree's own programs from outside it, with no chroot and no mount."""

import re
from collections.abc import Mapping
from pathlib import Path

from ...core import process
from ...core.findings import Failure, Finding, Stage
from ...core.process import namespaces

LIBRARIES = "usr/lib/x86_64-linux-gnu"
LOADER = f"{LIBRARIES}/ld-linux-x86-64.so.2"


def _loader(root: Path) -> list[str | Path]:
    return [root / LOADER, "--inhibit-cache", "--library-path", root / LIBRARIES]


def run(
    root: Path,
    program: Path,
    *args: str | Path,
    env: Mapping[str, str] | None = None,
    input: str | None = None,
    as_root: bool = False,
) -> str:
    enter = namespaces.as_root() if as_root else []
    argv = [*enter, *process.TIED, *(_loader(root) if _is_dynamic(program) else ()), program, *args]
    return process.run(argv, stage=Stage.ARTIFACT, timeout=1800, env=env, input=input).stdout


def zstd(root: Path, *args: str | Path) -> None:
    """The lock pins its version, and its output does not depend on the number of threads."""
    run(root, root / "usr/bin/zstd", "-q", "-T0", *args)


def libraries(root: Path, program: Path) -> list[str]:
    """The paths in `root` of the libraries that a program needs."""
    return linked(root, program) if _is_dynamic(program) else []


def linked(root: Path, program: Path) -> list[str]:
    """The same, of what is known to be a dynamic program or a shared object."""
    listed = process.run([*_loader(root), "--list", program], stage=Stage.ARTIFACT, timeout=60).stdout
    needed = [Path(path) for path in re.findall(r"=> (/.*) \(0x", listed)]
    if foreign := [path.name for path in needed if not path.is_relative_to(root)]:
        message = f"{program.name} needs {', '.join(foreign)}, which the guest does not have."
        raise Failure(Finding(Stage.ARTIFACT, message, "Add the library's package with an element."))
    return [str(path.relative_to(root)) for path in needed]


def _is_dynamic(program: Path) -> bool:
    """Whether it names an ELF interpreter. `ldd` gets this wrong for Go programs."""
    headers = process.run(["readelf", "--program-headers", program], stage=Stage.ARTIFACT, timeout=60)
    return "INTERP" in headers.stdout
