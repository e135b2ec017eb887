"""The options of every command that works on a site, and the order in which its input is judged."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .flags import SiteFlags

if TYPE_CHECKING:
    from ...configure.guests.release_gate import Admitted
    from ...core.findings import Finding
    from ...inventory.load import Loaded
    from ...inventory.places import Place
    from ...inventory.rows import Row
    from ...inventory.site import ReleaseSettings, Site


@dataclass(frozen=True)
class Opened:
    site: "Site"
    admitted: "Admitted"
    warnings: list["Finding"]  # the site's and the gate's: pass them on in the result
    left_alone: list["Row"] = field(default_factory=list)  # the nodes of other groups
    places: Mapping[str, "Place"] = field(default_factory=dict)
    first: "Admitted | None" = None  # the control plane's releases, when `site` is of another group

    def placed(self, finding: "Finding") -> "Finding":
        """A finding about a key of the site, with the line that sets it."""
        place = self.places.get(finding.field or "")
        if finding.file or not place:
            return finding
        return replace(finding, file=place.file, line=place.line, column=place.column)


@dataclass(frozen=True)
class SiteOptions(SiteFlags):
    group: Annotated[str, typer.Option(help="The functional group.")] = "service_kube_control_plane"
    candidate: Annotated[Path | None, typer.Option(help="Lab only: an unpublished candidate.")] = None
    allow_development: Annotated[
        bool, typer.Option("--allow-development", help="Accept a release of development grade.")
    ] = False

    def open(
        self, *, changes_guests: bool = True, any_count: bool = False, any_group: bool = False
    ) -> Opened:
        """Read the site and verify its releases. Only work that changes guests is refused for the grade."""
        from ...inventory.load import complete
        from ...inventory.rules import Needs
        from ...profiles import catalog

        group, any_grade = self._group(any_group), self.allow_development or not changes_guests
        first = group == catalog.FIRST_GROUP
        counts = catalog.group().node_counts if first and not any_count else None
        loaded = complete(self.read(), Needs(counts, cni=True, group=group))
        admitted = self._admit(loaded.site, group, any_grade)
        beside = None if first else self._admit(loaded.site, catalog.FIRST_GROUP, any_grade)
        warnings = loaded.warnings + admitted.warnings + _strays(loaded)
        return Opened(loaded.site, admitted, warnings, loaded.left_alone, loaded.places, beside)

    def open_for_delivery(self, *, new_vms: bool = True) -> Opened:
        """For work before the VMs exist: the release and its disks come first, and MACs must be right."""
        from ...core import events
        from ...core.findings import Failure, user
        from ...inventory.load import complete, written_errors
        from ...inventory.rules import Needs
        from ...profiles import catalog

        group, file = self._group(any_group=True), self.read()
        try:
            settings = file.release_settings()
            with events.step("Verify the release"):
                admitted = self._admit(settings, group, True, disks=True)
            if new_vms and (withdrawn := admitted.withdrawn(admitted.releases[0].build_id)):
                raise Failure(replace(withdrawn, fix=f"{withdrawn.fix} Seeds use the first in `release`."))
        except Failure as failure:
            # A release that is wrong matters most. One that is not named rightly may be one more slip.
            slips = [each for each in written_errors(file) if each not in failure.findings]
            theirs = [each for each in failure.findings if each.owner != user()]
            own = [each for each in failure.findings if each.owner == user()]
            raise Failure(*theirs, *slips, *own, data=failure.data) from None
        counts = admitted.group.node_counts if group == catalog.FIRST_GROUP else None
        loaded = complete(file, Needs(counts, macs=True, prefix=True, group=group))
        if (allowed := admitted.group.node_counts) and len(loaded.site.nodes) not in allowed:
            message = f"The site lists {len(loaded.site.nodes)} VMs of {group}."
            raise Failure(file.place("vms").finding(message, f"List {' or '.join(map(str, allowed))}."))
        return Opened(
            loaded.site, admitted, loaded.warnings + admitted.warnings, loaded.left_alone, loaded.places
        )

    def _group(self, any_group: bool) -> str:
        from ...configure import groups
        from ...configure.checks.boundary import check_group, require_configurable
        from ...profiles.catalog import FIRST_GROUP

        role = check_group(self.group, lambda role: self._admit(self.read().release_settings(), role, True))
        return require_configurable(role, groups.names() if any_group else [FIRST_GROUP])

    def _admit(self, site: "ReleaseSettings", group: str, any_grade: bool, disks: bool = False) -> "Admitted":
        from ...configure.guests.release_gate import admit

        return admit(site, group=group, candidate=self.candidate, allow_development=any_grade, disks=disks)


def _strays(loaded: "Loaded") -> list["Finding"]:
    from ...configure import groups

    known, vms = groups.names(), set(loaded.site.vms)
    return [
        loaded.places["vms"].finding(
            f"{row.hostname} is of {row.role}, which this version cannot set up.",
            "Take it out of `vms`.",
            error=False,
        )
        for row in loaded.left_alone
        if row.hostname in vms and row.role not in known
    ]
