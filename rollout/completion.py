"""Close a rollout: write its report, and only then give up the rollback artifacts."""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ..core import files
from ..core.findings import Failure, Finding, Severity, Stage
from .drivers import standby
from .drivers.boot import Booter
from .drivers.openchami import OVERRIDE
from .machines.common import refusal
from .planning.settings import Settings
from .session import KEPT, Session
from .state import status
from .state.journal import Rollout
from .state.store import JOURNAL
from .update.manifest import Manifest
from .update.values import fold


def accept(session: Session, *, incomplete: bool) -> tuple[dict[str, Any], Path]:
    rollout, folder = session.current(), session.store.folder
    unfinished = [name for name, part in rollout.parts.items() if part.status in ("running", "paused")]
    if unfinished and not incomplete:
        fix = "Resume it or roll it back. --incomplete closes it with its drains and bars in place."
        raise refusal(f"The {unfinished[0]} part is not finished.", fix, Stage.ROLLOUT)
    update, journal = session.verified(rollout), session.store.read()
    try:
        _tidy(session, rollout, update.manifest)
    except Failure as failure:
        if not incomplete:
            fix = "Mend that and run again. --incomplete closes the rollout as it is."
            stop = Finding(Stage.ROLLOUT, "Our boot configurations could not be cleaned up.", fix)
            raise Failure(stop, *failure.findings) from None
        session.warnings += [each.as_warning() for each in failure.findings]
    closed = rollout.but(accepted=datetime.now(UTC))
    results = {
        name: "incomplete" if name in unfinished else part.status for name, part in rollout.parts.items()
    }
    report = {
        "format": 1,
        **status.summary(closed, running=False),
        "results": {"oim": "not-run", "compute": "not-run", **results},
        "units": [
            {"name": name, "nodes": [each.hostname for each in unit]} for name, unit in rollout.units.items()
        ],
        "artifacts": dict(update.digests),
        "make_permanent": list(make_permanent(closed, update.manifest, session.site.settings)),
        "timeline": journal.timeline if journal else [],
    }
    archive = folder / "history" / rollout.id
    files.write(archive / JOURNAL, (folder / JOURNAL).read_bytes(), mode=0o600)
    files.write(archive / "update.sigstore.json", rollout.bundle)
    files.write_json(archive / "report.json", report)
    session.record(closed, "accepted")
    shutil.rmtree(folder / KEPT, ignore_errors=True)
    for host in session.site.settings.oim.hosts if session.site.settings.oim else ():
        session.site.ssh.run(host.address, "rm", "-rf", "--", f"{standby.folder(session.site)}/state/{KEPT}")
    return report, archive / "report.json"


def _tidy(session: Session, rollout: Rollout, manifest: Manifest) -> None:
    booter = Booter(session.site, manifest)
    if left := booter.tidy(booter.among(rollout.members)):
        message = (
            f"{fold(each.hostname for each in left)} still boot from boot-service's {OVERRIDE}accepted-*, "
            "as their group's configuration serves other nodes too. Those outrank Omnia's own."
        )
        fix = "Delete them once Omnia has provisioned these nodes with the update."
        session.warnings.append(Finding(Stage.ROLLOUT, message, fix, Severity.WARNING, field="openchami"))


def make_permanent(rollout: Rollout, manifest: Manifest, settings: Settings) -> Iterator[str]:
    """Omnia assigns a functional group at a time, and its next provisioning run would undo our work."""
    if not (state := rollout.compute):
        return
    updated: dict[tuple[str, str], list[str]] = defaultdict(list)
    for member in (each for name in state.named("done") for each in rollout.units[name]):
        if member.hostname not in state.left_out:
            updated[member.functional_group, str(member.entry)].append(member.hostname)
    booted = False
    for (group, entry), nodes in updated.items():
        change = manifest.change(entry)
        if change.becomes:
            yield f"{settings.mapping}: rename {group} to {change.becomes} in the rows of {fold(nodes)}."
        if not (boot := change.update.boot):
            continue
        booted, where = True, f"{change.becomes or group} ({fold(nodes)})"
        if entry.startswith("nodes.") and not change.becomes:
            yield f"{settings.mapping}: give {fold(nodes)} a functional group of their own."
        urls = f"kernel {boot.kernel.url}, initrd {boot.initrd.url} and image {boot.image.url}"
        yield f"Omnia's image build output (build_status.yml from 2.3) must give {where} the {urls}."
        config = "orchestrator_config.yml (provision_config.yml before 2.3)"
        if boot.kernel_release:
            yield f'{config}: set kernel_version_override: "{boot.kernel_release}" for {where}.'
        own = {word for node in nodes for word in state.prior[node].params.split()}
        if added := [
            word for word in (boot.params or "").split() if word not in own and not word.startswith("root=")
        ]:
            yield f"{config}: add `{' '.join(added)}` to boot_kernel_params, which applies to every group."
    if booted and not rollout.accepted and any(service.api != "bss" for service in settings.openchami):
        yield f"On boot-service, {OVERRIDE}* outrank Omnia's configurations until `accept` cleans them up."
