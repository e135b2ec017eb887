"""site.yml with the command line's flags laid over it, still knowing where each value came from."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from ..core import documents
from ..core.documents import Document, Key, Model, dotted
from ..core.findings import Failure, Finding
from .places import Place, Placed
from .rows import CONTROL_PLANE, WORKER, Row
from .site import Cluster, Network, Node, ReleaseSettings, reader_of

M = TypeVar("M", bound=Model)
_SECTIONS: dict[str, type[Model]] = {"cluster": Cluster, "network": Network}


@dataclass(frozen=True)
class SiteFile:
    document: Document
    exists: bool
    flags: Mapping[str, str]  # by dotted key, the flag that set it

    @property
    def data(self) -> dict[str, Any]:
        data: dict[str, Any] = self.document.data
        return data

    def place(self, *at: Key) -> Place:
        if flag := self._flag(dotted(at)):
            return Place(flag)
        return Place.at(self.document, *at) if self.exists else Place(dotted(at))

    def parse(self, model: type[M], *at: Key, only: Collection[str] | None = None) -> M:
        data = self.data.copy()  # it keeps the keys' lines
        for key in [key for key in data if only is not None and key not in only]:
            del data[key]
        try:
            return replace(self.document, data=data).parse(model, *at)
        except Failure as failure:
            raise Failure(*map(self._placed, failure.findings)) from None

    def release_settings(self) -> ReleaseSettings:
        return self.parse(ReleaseSettings, only=ReleaseSettings.model_fields)

    def values(self) -> dict[str, Placed]:
        """The cluster's and network's values that are valid. `parse` reports the others."""
        found = {}
        for section, model in _SECTIONS.items():
            written = self.data.get(section)
            for key, value in written.items() if isinstance(written, dict) else ():
                if key in model.model_fields and value is not None:
                    with suppress(ValueError):
                        placed = Placed(reader_of(model, key)(value), self.place(section, key))
                        found[f"{section}.{key}"] = placed
        return found

    def rows(self) -> list[Row]:
        """The nodes and workers whose hostname and address are valid. `parse` reports the others."""
        read = {key: reader_of(Node, key) for key in Node.model_fields}
        rows = []
        for section, role in (("nodes", CONTROL_PLANE), ("worker_nodes", WORKER)):
            listed = self.data.get(section)
            for index, node in enumerate(listed if isinstance(listed, list) else []):
                found: dict[str, Any] = {"mac": None}
                for key in read if isinstance(node, dict) else ():
                    with suppress(ValueError):
                        found[key] = read[key](node.get(key))
                if found.keys() == read.keys():
                    places = {key: self.place(section, index, key) for key in read}
                    at = places["hostname"]
                    found |= {"file": at.file, "line": at.line, "places": places}
                    rows.append(Row(role=role, functional_group=role, group="", **found))
        return rows

    def _flag(self, field: str) -> str | None:
        within = (flag for key, flag in self.flags.items() if f"{field}.".startswith((f"{key}.", f"{key}[")))
        return next(within, None)

    def _placed(self, finding: Finding) -> Finding:
        if flag := self._flag(finding.field or ""):
            return replace(finding, message=f"{flag}: {finding.message}", file=None, line=None, column=None)
        if not self.exists:
            return replace(finding, file=None, line=None, column=None)
        return finding


def read_site_file(
    path: Path | None, overrides: Mapping[str, object] | None = None, flags: Mapping[str, str] | None = None
) -> SiteFile:
    """`overrides` maps dotted keys, such as `ssh.user`, to values, and `flags` to their flags' names."""
    document = documents.read_yaml(path) if path else Document(Path("site.yml"), {})
    if document.data is None:
        document = replace(document, data={})
    if not isinstance(document.data, dict):
        raise Failure(
            document.finding((), "The file must hold keys and values.", "Write `key: value` lines.")
        )
    for key, value in (overrides or {}).items():
        put(document.data, key, value)
    named = {key: key for key, value in (overrides or {}).items() if value is not None}
    return SiteFile(document, path is not None, named | dict(flags or {}))


def put(data: dict[str, Any], key: str, value: object, *, over: bool = True) -> None:
    """Set a dotted key. A section that is no section is left for `parse` to report."""
    section, _, rest = key.partition(".")
    if not rest:
        if over or data.get(key) is None:
            data[key] = value
        return
    if data.get(section) is None:
        data[section] = {}
    if isinstance(data[section], dict):
        put(data[section], rest, value, over=over)
