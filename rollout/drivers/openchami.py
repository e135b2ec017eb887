"""Read OpenCHAMI's inventory and boot assignments, and word the requests that change an assignment."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from ...core import network, secrets
from ...core.findings import Failure, Finding, Stage
from ..gateway import Absent, Denied, Gateway, patiently
from ..machines.common import Problem
from ..machines.compute import Assignment
from ..planning.plan import Member
from ..planning.settings import OpenChami
from ..update.manifest import Boot
from .boot_service import OVERRIDE as OVERRIDE
from .boot_service import Configurations, read
from .boot_service import Request as Request

_ROOT = re.compile(r"(?<!\S)root=\S*")
_LISTS = {"bss": "boot/v1/bootparameters", "boot-service": "bootconfigurations"}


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

    def disagreements(self, members: Sequence[Member]) -> list[Problem]:
        """SMD's node ids can move with the mapping file's row order, so nodes are joined on the MAC."""
        with understood(self.settings):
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
        with understood(self.settings):
            if found := self._configurations():
                live = {mac: each.assignment for mac, each in found.winners(found.all).items()}
            else:
                live = self._bss()
        return {member.hostname: live[member.mac] for member in members if member.mac in live}

    def changes(self, wanted: Mapping[Member, Assignment], label: str = "") -> list[Request]:
        """Requests that name these nodes, and never a group. `label` is the SU's."""
        with understood(self.settings):
            if found := self._configurations():
                return list(
                    found.overrides({str(member.mac): each for member, each in wanted.items()}, label)
                )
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

    def overridden(self, members: Sequence[Member]) -> list[Member]:
        """Those that one of our own configurations names."""
        with understood(self.settings):
            ours = found.ours if (found := self._configurations()) else []
            macs = {mac.lower() for each in ours for mac in each["spec"].get("macs") or []}
        return [member for member in members if member.mac in macs]

    def handed_back(self, live: Mapping[Member, Assignment]) -> list[Request]:
        with understood(self.settings):
            found = self._configurations()
            return list(found.handed_back({str(each.mac): live[each] for each in live})) if found else []

    def _configurations(self) -> Configurations | None:
        api, base = _located(self.settings)
        return Configurations(base, self._get) if api == "boot-service" else None

    @property
    def _boot(self) -> secrets.Url:
        return _located(self.settings)[1] / _LISTS["bss"]

    def _with_cloud_init(self) -> dict[str, str]:
        """The ids, by MAC, of the nodes for which BSS holds cloud-init data. It does so only on etcd."""
        hosts = {
            host
            for each in self._entries()
            if any((each.get("cloud-init") or {}).get(part) for part in ("meta-data", "user-data"))
            for host in each.get("hosts") or []
        }
        return {mac: id for mac, id in self._components().items() if id in hosts} if hosts else {}

    def _bss(self) -> dict[str, Assignment]:
        entries = self._entries()
        live = {mac.lower(): read(each) for each in entries for mac in each.get("macs") or []}
        # On etcd, BSS files a MAC under the node's id.
        if by_id := {host: read(each) for each in entries for host in each.get("hosts") or []}:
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
        answer = patiently(lambda: _gateway(self.settings).ask("GET", url), self.settings.retry_seconds)
        return answer.json() or []  # Go writes an empty list as null


def _gateway(settings: OpenChami) -> Gateway:
    return Gateway(settings.ca, settings.token_file, settings.token_command)


@cache
def _located(settings: OpenChami) -> tuple[str, secrets.Url]:
    """The boot API and its base URL. Omnia's gateway has boot-service under a path of its own."""
    base: secrets.Url = settings.boot_url or settings.url
    bases = [base] if settings.boot_url else [base, base / "boot-service"]
    if settings.api == "bss" or (settings.api and settings.boot_url):
        return settings.api, base

    def look() -> tuple[str, secrets.Url]:
        absent: list[Absent] = []

        def answers(api: str, url: secrets.Url) -> bool:
            try:  # a web server may answer any path with a page
                return not _gateway(settings).ask("GET", url / _LISTS[api]).text.lstrip().startswith("<")
            except Absent as error:
                absent.append(error)
                return False

        def boot_service() -> secrets.Url | None:
            return next((url for url in bases if answers("boot-service", url)), None)

        newer = boot_service()
        older = not settings.api and answers("bss", base)
        # boot-service may offer BSS's API too, where a PUT reaches the whole group. So look before and after.
        if older and (newer or boot_service()):
            raise OSError(
                "both BSS's API and boot-service's answer, so `api` must say which the nodes boot from"
            )
        if newer or older:
            return ("boot-service", newer) if newer else ("bss", base)
        said = "; ".join(map(str, absent)) or "no boot service lists its entries"
        raise network.Unavailable(said, may_pass=any(each.may_pass for each in absent))

    return patiently(look, settings.retry_seconds)


@contextmanager
def understood(settings: OpenChami) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        message = f"OpenCHAMI at {settings.url.host} gave no usable answer: {error}."
        fix = "Check the service, and `url`, `api` and `ca` under `openchami`."
        if isinstance(error, Denied):
            fix = "Renew the token in `token_file`, or give a `token_command` that prints a new one."
        raise Failure(Finding(Stage.ROLLOUT, secrets.redact(message), fix, field="openchami")) from None
