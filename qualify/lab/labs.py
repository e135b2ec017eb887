"""The labs of this host. Each has a folder, which its owner keeps locked and which says what it made."""

import json
import os
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field

from ...core import documents, files, paths
from ...core.findings import Failure, Finding, Stage

Cleaner = Callable[[str, Mapping[str, str]], None]  # provider, what it remembered


class Ledger(documents.Model):
    format: Literal[1] = 1
    name: str
    owner: int  # a process id; it counts only while the lock is held
    provider: str
    remembered: dict[str, str] = Field(default_factory=dict)


@dataclass(frozen=True)
class Lab:
    name: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,19}", self.name):
            fix = "Use up to 20 lower-case letters, digits and hyphens."
            raise Failure(Finding(Stage.INPUT, f"{self.name!r} cannot name a lab.", fix, field="name"))

    @property
    def folder(self) -> Path:
        return home() / self.name

    @property
    def namespaces(self) -> Path:
        """Where bubblewrap describes them."""
        return self.folder / "namespaces.json"

    def first_process(self) -> int | None:
        """The process that holds the lab's namespaces. It ends only after all the others in them."""
        with suppress(OSError, ValueError, KeyError):
            info = json.loads(self.namespaces.read_text())
            # The namespace's number tells it from a stranger who was given the same id later.
            if Path(f"/proc/{info['child-pid']}/ns/pid").stat().st_ino == info["pid-namespace"]:
                return None if _is_zombie(info["child-pid"]) else int(info["child-pid"])
        return None

    def entering(self) -> list[str]:
        """The words that run a command in the lab's network."""
        enter = ["nsenter", f"--target={self.first_process()}", "--net"]
        return [*enter, "--user", "--preserve-credentials"] if os.geteuid() else enter

    def ledger(self) -> Ledger:
        with suppress(Failure):
            ledger = documents.load_json(self.folder / "lab.json", Ledger, stage=Stage.PROVIDER)
            if ledger.name == self.name and not self.folder.is_symlink():
                return ledger
        message = f"{self.folder} has no valid lab.json of its own, so what it holds or made is unknown."
        fix = "Nothing was removed. Look at the folder, and remove it by hand."
        raise Failure(Finding(Stage.PROVIDER, message, fix, file=str(self.folder)))

    def remember(self, key: str, value: str) -> None:
        ledger = self.ledger()
        _write(self.folder, ledger.model_copy(update={"remembered": ledger.remembered | {key: value}}))

    def owned(self) -> AbstractContextManager[None]:
        return files.lock(self.folder / "lock", stage=Stage.PROVIDER, timeout=0)

    def remove(self, clean: Cleaner) -> None:
        """For the holder of the lock. If cleaning fails, the folder stays, so that it can be tried again."""
        ledger = self.ledger()
        if ledger.remembered:
            clean(ledger.provider, ledger.remembered)
        with files.scratch(home()) as trash:
            self.folder.rename(trash / self.name)


def home() -> Path:
    return paths.state_dir() / "labs"


def existing() -> list[Lab]:
    found = []
    for path in sorted(home().glob("*/")):
        with suppress(Failure):
            found.append(Lab(path.name))
    return found


def guard() -> AbstractContextManager[None]:
    """Held to make a lab, or to remove another's."""
    return files.lock(home() / ".lock", stage=Stage.PROVIDER, timeout=600)


@contextmanager
def claim(name: str | None, provider: str, clean: Cleaner) -> Iterator[Lab]:
    """A new lab that goes away with the block. What killed labs left behind goes first."""
    lab = Lab(name or f"run-{secrets.token_hex(3)}")
    files.make_private_folder(home())
    with ExitStack() as stack:
        with guard():
            _sweep(clean)
            if lab.folder.exists():
                fix = f"Choose another --name, or run `omnia-release lab down {lab.name}`."
                raise Failure(Finding(Stage.INPUT, f"The lab {lab.name} exists already.", fix, field="name"))
            with files.staged(lab.folder) as folder:
                _write(folder, Ledger(name=lab.name, owner=os.getpid(), provider=provider))
                stack.enter_context(files.lock(folder / "lock", stage=Stage.PROVIDER, timeout=0))
            stack.callback(lab.remove, clean)
        yield lab


def _sweep(clean: Cleaner) -> None:
    for lab in existing():
        # A live lab refuses the lock; one that needs a provider's help is left to `lab down`.
        with suppress(Failure, OSError):
            if not lab.ledger().remembered:
                with lab.owned():
                    lab.remove(clean)


def _write(folder: Path, ledger: Ledger) -> None:
    files.write_json(folder / "lab.json", ledger.model_dump(), mode=0o600)


def _is_zombie(pid: int) -> bool:
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
