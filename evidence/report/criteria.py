"""Which acceptance criteria a release's evidence shows, and by which checks."""

from dataclasses import dataclass
from typing import Literal

from ...profiles.catalog import FIRST_GROUP
from .. import layout
from ..release.verified import Verified
from ..statements.record import Check, Record

TITLES = {
    "AC-001": "A disk is published with a versioned profile",
    "AC-002": "A guest is configured with no hypervisor access",
    "AC-003": "The control plane is complete and ready",
    "AC-004": "An application failure restarts no VM",
    "AC-005": "A wrong or unreachable guest stops the run, naming its owner",
    "AC-006": "Only qualified groups are accepted",
    "AC-007": "Appliances, the OIM and VM actions are refused",
    "AC-008": "The profile works on KVM, and on Proxmox if compatible",
    "AC-009": "The record leaves Slurm's ownership in JA-6312",
}
State = Literal["good", "partial", "bad", "none"]


@dataclass(frozen=True)
class Criterion:
    id: str
    state: State
    verdict: str
    links: list[tuple[str, str]]  # text and target

    @property
    def title(self) -> str:
        return TITLES[self.id]


def anchor(record: Record, check: int | None = None) -> str:
    return record.name if check is None else f"{record.name}.{check}"


def judge(release: Verified) -> list[Criterion]:
    special = {"AC-001": _published, "AC-008": _platforms, "AC-009": _ownership}
    return [special[name](release) if name in special else _by_checks(name, release) for name in TITLES]


def _real(release: Verified) -> list[Record]:
    """An imitation of a platform shows nothing, and neither does a user's own suite."""
    own = (
        each for each in release.records if (each.group, each.profile) == (FIRST_GROUP, release.profile.name)
    )
    own = (each for each in own if not (each.custom or each.shard))
    return [each for each in own if not each.platform.endswith("look-alike") and each.verdict != "look-alike"]


def _by_checks(name: str, release: Verified) -> Criterion:
    found: list[tuple[str, Check]] = []
    for record in _real(release):
        checks = [(anchor(record, index), check) for index, check in enumerate(record.checks)]
        named = [(place, check) for place, check in checks if name in check.criteria]
        scenarios = {each.name for each in record.scenarios if name in each.criteria}
        found += named or [(place, check) for place, check in checks if check.scenario in scenarios]
    if not found:
        return Criterion(name, "none", "not shown: no check ran for it", [])
    bad = [(place, check) for place, check in found if check.result != "passed"]
    several = len({check.scenario for _, check in found}) > 1
    links: dict[str, str] = {}
    for place, check in bad or found:
        short = check.name.partition("/")[0]  # the product's own checks follow the one that ran it
        links.setdefault(f"{check.scenario}: {short}" if several else short, f"#{place}")
    return Criterion(name, "bad" if bad else "good", "failed" if bad else "shown", list(links.items()))


def _published(release: Verified) -> Criterion:
    profile = (release.profile.label, layout.profile_file(release.profile.name))
    return Criterion("AC-001", "good", "shown", [profile, ("disk digests", layout.CHECKSUMS)])


def _platforms(release: Verified) -> Criterion:
    records = {each.platform: each for each in _real(release) if each.platform in ("libvirt", "proxmox")}
    links = [(f"{name}: {each.verdict}", f"#{anchor(each)}") for name, each in records.items()]
    libvirt, proxmox = records.get("libvirt"), records.get("proxmox")
    if not libvirt or (libvirt.verdict, libvirt.accelerator) != ("qualified", "kvm"):
        return Criterion("AC-008", "none", "not demonstrated on KVM", links)
    if not proxmox or proxmox.verdict == "not-run":
        return Criterion("AC-008", "partial", "shown on KVM; Proxmox was not run", links)
    if proxmox.verdict == "failed":
        return Criterion("AC-008", "bad", "shown on KVM; failed on Proxmox", links)
    verdict = "shown" if proxmox.verdict == "qualified" else "shown on KVM; Proxmox is unsupported"
    return Criterion("AC-008", "good", verdict, links)


def _ownership(release: Verified) -> Criterion:
    stating = [each for each in release.passed(FIRST_GROUP) if any("JA-6312" in s for s in each.statements)]
    links = [(f"the {each.platform} record", f"#{anchor(each)}") for each in stating]
    return Criterion("AC-009", "good" if links else "bad", "shown" if links else "not stated", links)
