"""A profile's version is a promise: a compatible change raises the minor number, any other the major."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core import documents
from ...core.findings import Failure, Finding, Stage
from ...profiles import catalog
from ...profiles.model import Profile
from .. import layout

RELEASED = Path(catalog.__file__).with_name("released")
# A change is compatible if every VM that met the old profile meets the new one.
_CHOICES = ("firmware.secure_boot", "machine_types", "controllers.", "datasource.")
_DEMANDS = ("cpu.flags", "guest_agent.blocked_commands")


@dataclass(frozen=True)
class Change:
    field: str
    old: Any
    new: Any
    compatible: bool


def changes(old: Profile, new: Profile) -> list[Change]:
    before, after = (dict(_flat(each.model_dump(mode="json", exclude={"version"}))) for each in (old, new))
    differing = (name for name in {**before, **after} if before.get(name) != after.get(name))
    return [
        Change(name, before.get(name), after.get(name), _compatible(name, before.get(name), after.get(name)))
        for name in differing
    ]


def judge(profiles: Iterable[Profile], earlier: list[tuple[Path, Profile]]) -> list[Finding]:
    """Each profile against the nearest earlier version that was released, or the same one."""
    findings = []
    for new in profiles:
        known = [
            (path, old) for path, old in earlier if old.name == new.name and _number(old) <= _number(new)
        ]
        nearest = max((_number(old) for _, old in known), default=None)
        problems = (_problem(path, old, new) for path, old in known if _number(old) == nearest)
        findings += [each for each in problems if each][:1]
    return findings


def released(dist: Path) -> list[tuple[Path, Profile]]:
    """The versions that the toolkit has released, and those in the releases in `dist`."""
    published = (release.parent.parent for release in dist.glob(f"omnia-guest-*/{layout.RELEASE}"))
    found = []
    for folder in (RELEASED, *sorted(release / layout.PROFILES for release in published)):
        for path in sorted(folder.glob("*.yml")):
            try:
                found.append((path, documents.load(path, Profile, stage=Stage.ARTIFACT)))
            except Failure:
                if folder == RELEASED:  # a damaged old release must not stop its replacement
                    raise
    return found


def _problem(path: Path, old: Profile, new: Profile) -> Finding | None:
    found = changes(old, new)
    major, minor, _ = _number(old)
    breaking = [each for each in found if not each.compatible]
    least = (major + 1, 0, 0) if breaking else (major, minor + 1, 0)
    if not found or _number(new) >= least:
        return None
    kind = "shut out VMs that met it" if breaking else "are compatible"
    fields = ", ".join(each.field for each in breaking or found)
    wanted = ".".join(map(str, least))
    message = f"The profile {new.label} differs from the released {path}. Its changes {kind}: {fields}."
    fix = f"Give it the version {wanted}, or undo the change."
    return Finding(Stage.ARTIFACT, message, fix, field="profile.version", expected=wanted, found=new.version)


def _compatible(name: str, old: Any, new: Any) -> bool:
    if isinstance(old, list) and isinstance(new, list):
        return (
            set(old) <= set(new) if name.startswith(_CHOICES) else name in _DEMANDS and set(new) <= set(old)
        )
    return name == "description" or (name == "guest_agent.required" and not new)


def _flat(value: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, item in value.items():
        if isinstance(item, dict):
            yield from _flat(item, f"{prefix}{key}.")
        else:
            yield prefix + key, sorted(item, key=str) if isinstance(item, list) else item


def _number(profile: Profile) -> tuple[int, ...]:
    return tuple(map(int, profile.version.split(".")))
