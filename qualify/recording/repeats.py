"""Run a suite, or a shard of it, as often as asked, and sign one record of all the runs."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...core import events, files
from ...core.findings import Finding
from ...evidence.release.verify import Verified
from ...evidence.signing.keys import Signer
from ...evidence.signing.trust import Trust
from ...evidence.statements.record import Record, Shard
from ..runner import session
from ..scenarios.custom import ARCHIVE, Suite
from . import parts, records
from .parts import Part


@dataclass
class Runs:
    release: Verified
    suite: Suite
    shard: Shard | None = None
    findings: list[Finding] = field(default_factory=list)
    finished: list[Part] = field(default_factory=list)

    def run(self, times: int, trust: Trust, workdir: Path, options: session.Options) -> None:
        options = options_for(self.suite, options)
        for number in range(1, times + 1):
            with events.step(f"Run {number} of {times}") if times > 1 else nullcontext():
                ran = session.run(self.release, trust, self.suite.scenarios, workdir, options)
            # One record has one accelerator, whatever a later run would choose.
            options = replace(options, settings={**options.settings, "accelerator": ran.plan.accelerator})
            self.findings += records.findings(ran.outcomes, ran.plan.workdir, self.suite.path)
            self.finished += self._parts(ran)

    @property
    def whole(self) -> list[Part]:
        return parts.combined(self.finished, self.shard)

    def _parts(self, ran: session.Run) -> list[Part]:
        name, more = self.suite.name, dict[str, Path]()
        made = [records.of_run(self.release, ran, name), *records.of_look_alikes(self.release, ran, name)]
        if custom := self.suite.custom:
            files.write(more.setdefault(ARCHIVE, ran.plan.workdir / ARCHIVE), self.suite.archive())
        marked = [each.model_copy(update={"custom": custom}) for each in made if each.scenarios]
        return [Part(each, records.exhibits_of(ran, each) | more) for each in marked]


def options_for(suite: Suite, options: session.Options) -> session.Options:
    return replace(options, files=suite.contents or {}, resize=options.resize and not suite.sized)


def store(release: Verified, folder: Path, whole: Sequence[Part], signer: Signer) -> list[Record]:
    """`folder` is the candidate's own, or a supplement's."""
    stored = []
    for each in whole:
        records.learn(each.earlier, each.record, signer)
        made, more = (
            (each.record, {})
            if folder == release.folder
            else records.with_earlier_failures(each.record, signer)
        )
        records.store(folder, made, signer, more=more, exhibits=each.exhibits)
        stored.append(made)
    return stored
