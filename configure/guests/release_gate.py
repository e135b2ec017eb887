"""Decide, before any guest is touched, which releases the site trusts and whether they allow the group."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from ...core.findings import Failure, Finding, Severity, Stage, user
from ...evidence.release import grade, supplement, watch
from ...evidence.release.verify import Verified, verify_candidate, verify_release
from ...evidence.signing.trust import Trust, load_trust
from ...inventory.site import ReleaseSettings
from ...profiles.catalog import FIRST_GROUP
from ...profiles.model import Group


@dataclass(frozen=True)
class Admitted:
    releases: list[Verified]  # a guest must carry the build id of one of them
    group: Group
    warnings: list[Finding]
    aside: list[Verified] = field(default_factory=list)  # the site's other releases, which lack the group

    @property
    def candidate(self) -> bool:
        return self.releases[0].candidate

    def release_of(self, build_id: str) -> Verified | None:
        return next((release for release in self.releases if release.build_id == build_id), None)

    def withdrawn(self, build_id: str) -> Finding | None:
        """Two releases may hold one disk, and a withdrawal is of the disk."""
        same = (release for release in (*self.releases, *self.aside) if release.build_id == build_id)
        return next((said for release in same for said in watch.withdrawn(release)), None)


def admit(
    site: ReleaseSettings,
    *,
    group: str = FIRST_GROUP,
    candidate: Path | None = None,
    allow_development: bool = False,
    disks: bool = False,
) -> Admitted:
    """A candidate waives the record, approval and grade gates, and nothing else.

    Only with `disks` are the disk files needed and read.
    """
    if site.lab_adjustments and not candidate:
        message = "lab_adjustments are only for qualifying a candidate."
        raise Failure(Finding(Stage.INPUT, message, "Remove them from site.yml.", field="lab_adjustments"))
    if not candidate and not site.release:
        fix = "Set `release` in site.yml, or give --release."
        raise Failure(Finding(Stage.ARTIFACT, "No release is named.", fix, field="release", owner=user()))
    trust = load_trust(key=site.key, trust=site.trust)
    if candidate:
        releases = [verify_candidate(candidate, trust, disks=disks)]
    else:
        releases = [verify_release(folder, trust, disks=disks) for folder in site.release]
    # Programs pass their own objects here, which may have only the keys of the first release.
    releases, warnings = _with_supplements(releases, getattr(site, "supplements", []), trust)
    aside = [each for each in releases if not _allows(each, group)]
    if group != FIRST_GROUP:  # the site's other releases may be there for the control plane alone
        warnings += [_refusal(each, group).as_warning() for each in aside]
        if candidate and group in releases[0].groups:  # a lab may try the group on a published release too
            aside = []
        releases = [_with_strength(each, group) for each in releases if each not in aside]
    if aside and (group == FIRST_GROUP or not releases):
        raise Failure(_refusal(aside[0], group))
    releases = [_with_profile(release, site.profile, group) for release in releases]
    warnings += [each.as_warning() for release in (*releases, *aside) for each in watch.withdrawn(release)]
    warnings += [each for release in releases for each in _grade(release, allow_development)]
    warnings += [each for release in releases for each in grade.ageing(release, datetime.now(UTC))]
    return Admitted(releases, releases[0].groups[group], warnings, aside)


def _with_supplements(
    releases: list[Verified], folders: list[Path], trust: Trust
) -> tuple[list[Verified], list[Finding]]:
    own = [[folder for folder in folders if supplement.names_disk(folder, each)] for each in releases]
    fix = "Remove it from `supplements`, or add its release to `release`."
    strays = [
        Finding(Stage.ARTIFACT, f"{each} is a supplement of none of the releases.", fix, field="supplements")
        for each in folders
        if not any(each in listed for listed in own)
    ]
    added = [supplement.add(each, listed, trust) for each, listed in zip(releases, own, strict=True)]
    return added, [each.as_warning() for each in strays]


def _allows(release: Verified, group: str) -> bool:
    return group in release.groups and (release.candidate or release.qualifies(group))


def _with_strength(release: Verified, group: str) -> Verified:
    """A release's grade is that of its first group. Another must earn it with its own record."""
    return replace(release, missing=release.missing + grade.missing_for_group(release, group))


def _refusal(release: Verified, group: str) -> Finding:
    lacking = "; ".join(release.standing(group).missing)
    message = f"Release {release.version} does not qualify the group {group}. It lacks: {lacking}."
    fix = "It needs a group file, a passed record, and approvals from product and validation."
    return Finding(Stage.SCOPE, message, fix, field="group", found=group)


def _with_profile(release: Verified, name: str | None, group: str) -> Verified:
    """Another of the release's profiles is of production grade only with a qualified record of its own."""
    if name is None or name == release.profile.name:
        return release
    if name not in release.profiles:
        message = f"Release {release.version} has no profile {name}."
        fix = f"Name one of: {', '.join(release.profiles)}."
        known = list(release.profiles)
        raise Failure(Finding(Stage.INPUT, message, fix, field="profile", expected=known, found=name))
    shown = any(
        (each.profile, each.group, each.verdict) == (name, group, "qualified") for each in release.records
    )
    missing = [] if shown else [f"a qualified record for the profile {name}"]
    return replace(release, profile=release.profiles[name], missing=release.missing + missing)


def _grade(release: Verified, allow_development: bool) -> list[Finding]:
    if release.candidate:
        message = f"{release.version} is a candidate: no record or approval was checked."
        return [
            Finding(Stage.ARTIFACT, message, "Use it in a lab only.", Severity.WARNING, field="candidate")
        ]
    if not release.missing:
        return []
    message = f"Release {release.version} is of development grade. It lacks: {'; '.join(release.missing)}."
    if not allow_development:
        fix = "Use a production release, or accept this one with --allow-development."
        raise Failure(
            Finding(Stage.ARTIFACT, message, fix, field="grade", expected="production", found=release.grade)
        )
    return [Finding(Stage.ARTIFACT, message, "Keep it out of production.", Severity.WARNING, field="grade")]
