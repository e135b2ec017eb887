"""What has become of the release that each guest runs: a withdrawn disk starts no node, and strands none."""

from datetime import UTC, datetime

from ...core.findings import Stage
from ...evidence.release import watch
from ...evidence.statements.vulnerabilities import count, some_ids
from ..guests.guest import Guest
from ..guests.report import judged
from ..guests.run import Run

_REPLACE = "Have its owner re-create the VM from a newer release, then run `omnia-guest configure --replace"


def check_newcomers(run: Run) -> None:
    """A join that has begun may end, since etcd may already count on that node."""
    for guest in run.guests:
        if not guest.kubernetes.ever_started and (said := run.admitted.withdrawn(_build_id(guest))):
            message = f"It cannot join from this disk. {said.message}"
            fix = "Have its owner re-create the VM from another release, and list that first in `release`."
            run.report.record([judged(Stage.ARTIFACT, "withdrawn", guest.hostname, message, "", fix)])


def warn_of_members(run: Run) -> None:
    for guest in run.guests:
        name, build_id = guest.hostname, _build_id(guest)
        if not (guest.kubernetes.ever_started and (release := run.admitted.release_of(build_id))):
            continue
        fix = f"{_REPLACE} {name}`."
        if run.admitted.withdrawn(build_id):
            message = f"It runs {release.version}, which is withdrawn."
            run.report.warn(Stage.ARTIFACT, message, fix, node=name, field="withdrawn")
        if new := watch.newly_blocking(release, datetime.now(UTC)):
            message = f"It runs {release.version}, which has {count(new):,} new blocking: {some_ids(new)}."
            run.report.warn(Stage.ARTIFACT, message, fix, node=name, field="vulnerabilities")


def _build_id(guest: Guest) -> str:
    return manifest.build_id if (manifest := guest.read_manifest()) else ""
