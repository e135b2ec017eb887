"""Keep a root tree in the cache as the user's own files, with the guest's owners and modes beside it.

So the cache holds no setuid program and nothing that its user cannot read or remove, and root's
build and an ordinary user's take the same steps to the same bytes.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...core import files, process
from ...core.findings import Stage
from ...core.process import namespaces

ARCHIVE = "owners.tar"  # each entry of the tree that is not plainly root's, whole


@contextmanager
def workspace(parent: Path) -> Iterator[Path]:
    """A scratch folder whose files inherit no group and no access list from a shared cache folder."""
    with files.scratch(parent) as work:
        os.chown(work, -1, os.getegid())
        work.chmod(0o700)
        with suppress(OSError):  # there is none
            os.removexattr(work, "system.posix_acl_default")
        yield work


def set_aside(tree: Path, archive: Path, epoch: int) -> None:
    _run("set-aside", tree, archive, str(epoch))


def restore(stage: Path, to: Path) -> None:
    """The stage's tree as the guest has it, mostly as hard links into the cache: never change it."""
    _run("restore", stage / "tree", stage / ARCHIVE, to)


def _run(*words: str | Path) -> None:
    script = Path(__file__).with_name("ownership.sh")
    argv = [*namespaces.as_root(), *process.TIED, "bash", script, *words]
    process.run(argv, stage=Stage.ARTIFACT, timeout=1800)
