"""boot-service's configurations: which one a node boots, and the changes that make it ours."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ...core.secrets import Url
from ..machines.compute import Assignment

OVERRIDE = "omnia-rollout-"  # starts the name of each configuration that we make
Request = dict[str, Any]
Entry = Mapping[str, Any]
# What boot-service adds to a configuration's score for each entry that matches a node.
_POINTS = {"macs": 100, "nids": 75, "hosts": 50, "groups": 25}
_TOP_PRIORITY = 100


class Winner(NamedTuple):
    score: int
    priority: int
    assignment: Assignment


class Configurations:
    """As they were at one look. Its BSS-style PUT is never used: that rewrites the whole group's."""

    def __init__(self, base: Url, get: Callable[[Url], Sequence[Entry]]) -> None:
        self._url, self._base, self._get = base / "bootconfigurations", base, get
        self.all = sorted(get(self._url), key=_name)
        self.ours = [each for each in self.all if _name(each).startswith(OVERRIDE)]
        self.omnias = [each for each in self.all if not _name(each).startswith(OVERRIDE)]

    def overrides(self, wanted: Mapping[str, Assignment], label: str) -> Iterator[Request]:
        """One configuration for each assignment of these MACs, which leave our others."""
        rivals, specs = self.winners(self.omnias), defaultdict[str, dict[str, Any]](lambda: {"macs": []})
        for mac, each in wanted.items():
            if (rival := rivals.get(mac)) and rival.assignment == each:
                continue
            # Each mention scores. The node's id would too, but may later be another node's.
            strong = rival and (rival.score, rival.priority) >= (_POINTS["macs"], _TOP_PRIORITY)
            digest = hashlib.sha256(each.model_dump_json().encode()).hexdigest()[:8]
            spec = specs[f"{OVERRIDE}{label}{label and '-'}{digest}"]
            spec["macs"] += [mac] * (rival.score // _POINTS["macs"] + 1 if rival and strong else 1)
            spec |= {**each.model_dump(), "priority": _TOP_PRIORITY}
        present = set(map(_name, self.ours))
        for name in (name for name in specs if name not in present):
            body = {"metadata": {"name": name}, "spec": specs[name]}
            yield {"method": "POST", "url": self._url.reveal(), "body": body}
        for own in self.ours:
            # Of two with one name, after a POST that was answered late, the second is emptied.
            spec = specs.pop(_name(own), {"macs": []})
            macs = [
                *(mac for mac in own["spec"].get("macs") or [] if mac.lower() not in wanted),
                *spec["macs"],
            ]
            if not macs:  # it would be every node's default
                yield {"method": "DELETE", "url": self._url_of(own)}
            elif (changed := {**own["spec"], **spec, "macs": macs}) != own["spec"]:
                yield self._put(own, changed)

    def handed_back(self, live: Mapping[str, Assignment]) -> Iterator[Request]:
        """Give each of Omnia's configurations the assignment that all of its nodes now have from us."""
        for theirs in self.omnias:
            spec = theirs["spec"]
            found = {live.get(mac.lower()) for mac in spec.get("macs") or []}
            if len(found) != 1 or any(spec.get(key) for key in ("nids", "hosts", "groups", "profile")):
                continue
            ours = {read(own["spec"]) for own in self.ours}
            if (shared := found.pop()) and shared in ours and shared != read(spec):
                yield self._put(theirs, {**spec, **shared.model_dump()})

    def winners(self, configurations: Sequence[Entry]) -> dict[str, Winner]:
        """For each MAC that is listed, boot-service's choice: by score, then priority, then name."""
        scores: dict[str, Counter[int]] = defaultdict(Counter)
        specs = [each["spec"] for each in configurations]
        for index, spec in enumerate(specs):
            for mac in spec.get("macs") or []:
                scores[mac.lower()][index] += _POINTS["macs"]
        if broad := {index: spec for index, spec in enumerate(specs) if _may_beat_a_mac(spec)}:
            for node in self._nodes:
                if own := scores.get(node.get("bootMac", "").lower()):
                    own.update({index: _score_without_macs(spec, node) for index, spec in broad.items()})
        winners = {}
        for mac, own in scores.items():
            score, priority, first = max((own[at], specs[at].get("priority", 0), -at) for at in own)
            winners[mac] = Winner(score, priority, read(specs[-first]))
        return winners

    @cached_property
    def _nodes(self) -> list[Entry]:
        return [each["spec"] for each in self._get(self._base / "nodes")]

    def _put(self, configuration: Entry, spec: Entry) -> Request:
        body = {"metadata": {"name": _name(configuration)}, "spec": spec}
        return {"method": "PUT", "url": self._url_of(configuration), "body": body}

    def _url_of(self, configuration: Entry) -> str:
        return (self._url / str(configuration["metadata"]["uid"])).reveal()


def read(entry: Entry) -> Assignment:
    return Assignment(**{key: entry.get(key) or "" for key in ("kernel", "initrd", "params")})


def _name(configuration: Entry) -> str:
    return str(configuration["metadata"]["name"])


def _may_beat_a_mac(spec: Entry) -> bool:
    most = sum(_POINTS[key] * len(spec.get(key) or []) for key in ("nids", "hosts", "groups"))
    return most > 0 if spec.get("macs") else most >= _POINTS["macs"]


def _score_without_macs(spec: Entry, node: Entry) -> int:
    own = {
        "nids": [node.get("nid", 0)],
        "hosts": ["*", node.get("xname"), node.get("hostname")],
        "groups": node.get("groups") or [],
    }
    return sum(_POINTS[key] for key in own for each in spec.get(key) or [] if each in own[key])
