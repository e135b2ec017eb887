"""What every group of settings is made of: a reading of the guest, and the edit that would mend it."""

import hashlib
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import Field

from ...core.documents import Model
from ..guests.guest import Guest
from ..guests.run import Run
from ..ssh.remote import File

RECORD = "/var/lib/omnia-guest/settings.json"
Values = dict[str, Any]  # by the site's key, as JSON. Never a secret.
Files = Mapping[str, File | None]  # by path. None: it must not be there.


class Record(Model):
    """What a node was last given. It shows that a key has left the site, and who changed a value."""

    format: Literal[1] = 1
    values: Values = Field(default_factory=dict)
    digests: dict[str, str] = Field(default_factory=dict)  # by key, of the files that it was written to


@dataclass
class Target:
    run: Run
    guest: Guest
    record: Record | None  # None on a new node, and on one to which no setting was ever applied
    managed: frozenset[str]  # the keys that the site sets, and those that it has ceased to set

    def recorded(self, key: str) -> Any:
        return self.record.values.get(key) if self.record else None


@dataclass(frozen=True)
class Edit:
    files: Files = field(default_factory=dict)
    activate: str = ""  # a shell script to run once they are written
    reactivate: str | None = None  # the one to run once they are put back, if it is another
    rewritten: tuple[str, ...] = ()  # further files, which `activate` changes
    prove: Callable[[], Awaitable[object]] | None = None  # the rest of the work; a failure undoes the edit
    interrupts: bool = False  # the node's API server or etcd stops for a while
    cuts_off: bool = False  # it may end our session, so a new login must confirm it


@dataclass(frozen=True)
class Reading:
    old: Values  # what the guest has
    new: Values  # what the site says
    edit: Callable[[], Edit] = Edit
    stale: bool = False  # the guest's files differ, though the values may not show it
    digest: str = ""
    obstacle: tuple[str, str] | None = None  # why the guest cannot take the edit, and the fix

    def differing(self, managed: frozenset[str]) -> list[str]:
        keys = [key for key in self.new if key in managed]
        shown = [key for key in keys if self.old[key] != self.new[key]]
        return shown or ([key for key in keys if self.new[key]] or keys if self.stale else [])


@dataclass(frozen=True)
class Part:
    what: str  # the change, as the report lists it
    keys: tuple[str, ...]
    read: Callable[[Target], Awaitable[Reading]]
    seeded: bool = False  # a seed sets it too, so a node with no record may have it


def by_path(*files: File, absent: Mapping[str, object] | tuple[str, ...] = ()) -> Files:
    return dict.fromkeys(absent) | {file.path: file for file in files}


async def of_files(target: Target, new: Values, edit: Edit) -> Reading:
    """For settings that are nothing but these files. The record says what the guest's files stand for."""
    there = await target.guest.remote.read(*edit.files)
    wanted = {path: file.text if file else None for path, file in edit.files.items()}
    digests = target.record.digests if target.record else {}
    if there == wanted:
        old = new
    elif _digest(there) in [_digest({}), *map(digests.get, new)]:
        old = {key: target.recorded(key) if any(there.values()) else type(new[key])() for key in new}
        old = {key: value if value or new[key] else new[key] for key, value in old.items()}
    else:
        odd = f"other contents in {', '.join(path for path in wanted if there[path] != wanted[path])}"
        old = {key: odd if value or not any(new.values()) else value for key, value in new.items()}
    return Reading(old, new, lambda: edit, there != wanted, _digest(wanted))


def _digest(texts: Mapping[str, str | None]) -> str:
    present = {path: text for path, text in texts.items() if text is not None}
    return hashlib.sha256(json.dumps(present, sort_keys=True).encode()).hexdigest()
