"""Read OpenCHAMI's inventory and boot assignments, and word the requests that change an assignment."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from ...core import network, secrets
from ...core.findings import Failure, Finding, Stage
from ...core.text import read_text
from ..machines.common import Problem
from ..machines.compute import Assignment
from ..planning.plan import Member
from ..planning.settings import OpenChami
from ..update.manifest import Boot

OVERRIDE = "omnia-rollout-"  # starts the name of each boot-service configuration that we make
Request = dict[str, Any]
_ROOT = re.compile(r"(?<!\S)root=\S*")
# What boot-service adds to a configuration's score for each entry that matches a node.
_POINTS = {"macs": 100, "nids": 75, "hosts": 50, "groups": 25}
_TOP_PRIORITY = 100


class _Winner(NamedTuple):
    score: int
    priority: int
    assignment: Assignment


def assignment(boot: Boot, own: Assignment) -> Assignment:
    """What a node gets, given its `own` assignment."""
    params, root = boot.params or own.params, f"root=live:{boot.image.url}"
    params = _ROOT.sub(lambda _: root, params) if _ROOT.search(params) else f"{root} {params}".strip()
    return Assignment(kernel=boot.kernel.url, initrd=boot.initrd.url, params=params)


def boots(live: Assignment, boot: Boot) -> bool:
    return assignment(boot, live) == live


def by_service(
    members: Sequence[Member], services: Sequence[OpenChami]
) -> list[tuple["Service", list[Member]]]:
    """Each node goes to its own domain's service, and to no other."""
    served: dict[OpenChami, list[Member]] = defaultdict(list)
    by_domain = {service.domain: service for service in services}
    for member in members:
        if not (service := by_domain.get(member.domain, by_domain.get(None))):
            message = (
                f"No OpenCHAMI service is set{f' for the domain {member.domain}' if member.domain else ''}."
            )
            raise Failure(Finding(Stage.INPUT, message, "Add one under `openchami`.", field="openchami"))
        served[service].append(member)
    return [(Service(settings), theirs) for settings, theirs in served.items()]


def disagreements(members: Sequence[Member], services: Sequence[OpenChami]) -> list[Problem]:
    served = by_service(members, services) if services else []
    return [problem for service, theirs in served for problem in service.disagreements(theirs)]


class Service:
    def __init__(self, settings: OpenChami) -> None:
        self.settings = settings
        self._smd = settings.url / "hsm/v2"
        path = "boot/v1/bootparameters" if settings.api == "bss" else "bootconfigurations"
        self._base = settings.boot_url or settings.url
        self._boot = self._base / path

    def disagreements(self, members: Sequence[Member]) -> list[Problem]:
        """SMD's node ids can move with the mapping file's row order, so nodes are joined on the MAC."""
        with self._understood():
            self._get(self._smd / "service/ready")
            ids = self._components()
            groups = {
                group["label"].lower(): set((group.get("members") or {}).get("ids") or [])
                for group in self._get(self._smd / "groups")
            }
        problems = []
        for member in members:
            if member.mac not in ids:
                message = f"OpenCHAMI at {self.settings.url.host} knows no node with its MAC, {member.mac}."
            elif ids[member.mac] not in groups.get(member.functional_group.lower(), ()):
                message = (
                    f"OpenCHAMI does not have it ({ids[member.mac]}) in the group {member.functional_group}."
                )
            else:
                continue
            fix = "Correct the mapping file or the node's domain, or run Omnia's provisioning again."
            problems.append(Problem(message=message, fix=fix, node=member.hostname, stage=Stage.INPUT))
        return problems

    def assignments(self, members: Sequence[Member]) -> dict[str, Assignment]:
        """By hostname. A node with no assignment by its MAC or id is left out."""
        with self._understood():
            if self.settings.api == "bss":
                live = self._bss()
            else:
                live = {mac: each.assignment for mac, each in self._winners(self._get(self._boot)).items()}
        return {member.hostname: live[member.mac] for member in members if member.mac in live}

    def changes(self, wanted: Mapping[Member, Assignment]) -> list[Request]:
        """Requests that name these nodes, and never a group."""
        if self.settings.api == "boot-service":
            with self._understood():
                return list(self._overrides(wanted))
        with self._understood():
            ids = self._with_cloud_init()
        names: dict[tuple[str, str, Assignment], list[str | None]] = defaultdict(list)
        for member, each in wanted.items():
            # A PUT drops a node's cloud-init data. A PATCH of a MAC that BSS cannot place edits the kernel's
            # own parameters, which every node with that kernel gets.
            if member.mac in ids:
                names["PATCH", "hosts", each].append(ids[member.mac])
            else:
                names["PUT", "macs", each].append(member.mac)
        return [
            {"method": method, "url": self._boot.reveal(), "body": {key: those, **each.model_dump()}}
            for (method, key, each), those in names.items()
        ]

    def _with_cloud_init(self) -> dict[str, str]:
        """The ids, by MAC, of the nodes for which BSS holds cloud-init data. It does so only on etcd."""
        hosts = {
            host
            for each in self._entries()
            if any((each.get("cloud-init") or {}).get(part) for part in ("meta-data", "user-data"))
            for host in each.get("hosts") or []
        }
        return {mac: id for mac, id in self._components().items() if id in hosts} if hosts else {}

    def _overrides(self, wanted: Mapping[Member, Assignment]) -> Iterator[Request]:
        # Its BSS-style PUT rewrites the first configuration that matches, which is the whole group's.
        configurations = self._get(self._boot)
        uids = {each["metadata"]["name"]: each["metadata"]["uid"] for each in configurations}
        omnias = self._winners(
            [each for each in configurations if not each["metadata"]["name"].startswith(OVERRIDE)]
        )
        for member, each in wanted.items():
            name = f"{OVERRIDE}{member.hostname}"
            rival, macs = omnias.get(str(member.mac)), [member.mac]
            if rival and (rival.score, rival.priority) >= (_POINTS["macs"], _TOP_PRIORITY):
                # Each mention scores. The node's id would too, but may later be another node's.
                macs *= rival.score // _POINTS["macs"] + 1
            body = {
                "metadata": {"name": name},
                "spec": {"macs": macs, **each.model_dump(), "priority": _TOP_PRIORITY},
            }
            needed = not rival or rival.assignment != each
            if name in uids:
                url = (self._boot / uids[name]).reveal()
                yield (
                    {"method": "PUT", "url": url, "body": body}
                    if needed
                    else {"method": "DELETE", "url": url}
                )
            elif needed:
                yield {"method": "POST", "url": self._boot.reveal(), "body": body}

    def _winners(self, configurations: Sequence[Mapping[str, Any]]) -> dict[str, _Winner]:
        """For each MAC that is listed, boot-service's choice: by score, then priority, then name."""
        scores: dict[str, Counter[int]] = defaultdict(Counter)
        specs = [each["spec"] for each in sorted(configurations, key=lambda each: each["metadata"]["name"])]
        for index, spec in enumerate(specs):
            for mac in spec.get("macs") or []:
                scores[mac.lower()][index] += _POINTS["macs"]
        if broad := {index: spec for index, spec in enumerate(specs) if _may_beat_a_mac(spec)}:
            for node in (each["spec"] for each in self._get(self._base / "nodes")):
                if own := scores.get(node.get("bootMac", "").lower()):
                    own.update({index: _score_without_macs(spec, node) for index, spec in broad.items()})
        winners = {}
        for mac, own in scores.items():
            score, priority, first = max((own[at], specs[at].get("priority", 0), -at) for at in own)
            winners[mac] = _Winner(score, priority, _assignment(specs[-first]))
        return winners

    def _bss(self) -> dict[str, Assignment]:
        entries = self._entries()
        live = {mac.lower(): _assignment(each) for each in entries for mac in each.get("macs") or []}
        # On etcd, BSS files a MAC under the node's id.
        if by_id := {host: _assignment(each) for each in entries for host in each.get("hosts") or []}:
            return {mac: by_id[id] for mac, id in self._components().items() if id in by_id} | live
        return live

    def _entries(self) -> Sequence[Mapping[str, Any]]:
        if not (entries := self._get(self._boot)):
            raise OSError("BSS lists no boot parameters, which is also its answer when its database fails")
        return list(entries)

    def _components(self) -> dict[str, str]:
        interfaces = self._get(self._smd / "Inventory/EthernetInterfaces")
        return {each["MACAddress"].lower(): each.get("ComponentID", "") for each in interfaces}

    def _get(self, url: secrets.Url) -> Any:
        token = self.settings.token_file and secrets.register(read_text(self.settings.token_file).strip())
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        response = network.request("GET", url, ca=self.settings.ca, headers=headers)
        if response.status_code != 200:
            raise OSError(f"{url.path} gave {response.status_code} {response.reason}")
        return response.json() or []  # Go writes an empty list as null

    @contextmanager
    def _understood(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            message = f"OpenCHAMI at {self.settings.url.host} gave no usable answer: {error}."
            fix = "Check the service, and `url`, `api`, `ca` and the token under `openchami`. Tokens expire."
            raise Failure(Finding(Stage.ROLLOUT, secrets.redact(message), fix, field="openchami")) from None


def _may_beat_a_mac(spec: Mapping[str, Any]) -> bool:
    most = sum(_POINTS[key] * len(spec.get(key) or []) for key in ("nids", "hosts", "groups"))
    return most > 0 if spec.get("macs") else most >= _POINTS["macs"]


def _score_without_macs(spec: Mapping[str, Any], node: Mapping[str, Any]) -> int:
    own = {
        "nids": [node.get("nid", 0)],
        "hosts": ["*", node.get("xname"), node.get("hostname")],
        "groups": node.get("groups") or [],
    }
    return sum(_POINTS[key] for key in own for each in spec.get(key) or [] if each in own[key])


def _assignment(entry: Mapping[str, Any]) -> Assignment:
    return Assignment(**{key: entry.get(key) or "" for key in ("kernel", "initrd", "params")})
