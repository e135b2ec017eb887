"""The journal on this host's disk and on both OIM hosts, and the locks that allow one run at a time."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ...core import events, files
from ...core.findings import Failure, Finding, Stage
from ..drivers.ssh import Replica
from . import journal
from .journal import Replayed, Rollout

JOURNAL = "journal.jsonl"


class Store:
    def __init__(self, folder: Path, replicas: Sequence[Replica] = ()) -> None:
        self.folder, self._replicas = folder, replicas
        self._path = folder / JOURNAL
        self._text = ""
        self.rollout: Rollout | None = None

    def read(self) -> Replayed | None:
        texts = {replica.where: replica.read() for replica in self._replicas}
        if self._path.exists():
            texts[str(self._path)] = self._path.read_bytes().decode(errors="replace")
        if texts and all(text is None for text in texts.values()):
            why = " ".join(f"{replica.where}: {replica.error}" for replica in self._replicas)
            fix = "Check SSH to the OIM hosts. `status --local` reads only this machine's."
            raise Failure(
                Finding(Stage.ROLLOUT, f"No journal is here, and no OIM host gave its own. {why}", fix)
            )
        copies = {where: journal.replay(text, where) for where, text in texts.items() if text}
        return journal.newest({where: copy for where, copy in copies.items() if copy})

    def in_use(self) -> bool:
        """Whether a run holds the lock, here or on an OIM host."""
        try:
            if (self.folder / "lock").exists():
                with files.lock(self.folder / "lock", stage=Stage.ROLLOUT, timeout=0, shared=True):
                    pass
        except Failure:
            return True
        return any(replica.in_use() for replica in self._replicas)

    @contextmanager
    def held(self) -> Iterator[None]:
        files.make_private_folder(self.folder)
        with ExitStack() as stack:
            stack.enter_context(files.lock(self.folder / "lock", stage=Stage.ROLLOUT, timeout=2))
            self._need_one([stack.enter_context(replica.locked()) for replica in self._replicas])
            if found := self.read():
                self.rollout, self._text = found.rollout, found.text
                files.write(self._path, self._text, mode=0o600)
            yield

    def record(self, rollout: Rollout, event: str, **about: object) -> None:
        """Returns once the entry is on this disk, and on an OIM host's where the site has any."""
        before = self.rollout if self.rollout and self.rollout.id == rollout.id else None
        line = journal.entry(before, rollout, event, **about)
        earlier = self._text if before else ""
        if before:
            self._append(line)
        else:
            files.write(self._path, line, mode=0o600)
        self.rollout, self._text = rollout, earlier + line
        self._need_one(
            [replica.append(earlier, line) or self._replace(replica) for replica in self._replicas]
        )

    def _append(self, line: str) -> None:
        try:
            with self._path.open("a", encoding="utf-8") as file:
                file.write(line)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from error

    def _replace(self, replica: Replica) -> bool:
        """Bring a copy up to date that missed entries, unless another run has written to it."""
        if (text := replica.read()) is None:
            events.note(f"The journal was not copied to {replica.where}.")
            return False
        ours, theirs = journal.replay(self._text, str(self._path)), journal.replay(text, replica.where)
        if ours and theirs and journal.newest({str(self._path): ours, replica.where: theirs}) is not ours:
            message = f"Another run has written to the journal at {replica.where}."
            raise Failure(Finding(Stage.ROLLOUT, message, "See `omnia-rollout status`."))
        return replica.replace(self._text)

    def _need_one(self, reached: Sequence[bool]) -> None:
        if reached and not any(reached):
            why = " ".join(f"{replica.where}: {replica.error}" for replica in self._replicas)
            fix = "Check SSH to the OIM hosts: the journal and its lock are kept there too."
            raise Failure(Finding(Stage.ROLLOUT, f"No OIM host took the journal. {why}", fix))
