"""The Kubernetes API and etcd, asked from inside a guest with that guest's own credentials."""

import json
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

from ...core.findings import Failure, Finding, Stage
from ...core.secrets import redact
from ..onguest.kube import api, api_exec, api_reads, etcd
from ..ssh.remote import Pace, Remote

API_PORT = 6443
ADMIN_CONF = "/etc/kubernetes/admin.conf"
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
CONTROL_PLANE_NODES = f"/api/v1/nodes?labelSelector={CONTROL_PLANE}"
WORKER_NODES = f"/api/v1/nodes?labelSelector=%21{CONTROL_PLANE}"
PAGE = 250
Object = dict[str, Any]


@dataclass(frozen=True)
class Answer:
    status: int  # 0 when nothing answered
    body: str

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def reason(self) -> str:
        failed = [line for line in self.body.splitlines() if line.startswith("[-]")]
        said = self.body.strip()
        with suppress(ValueError, KeyError, TypeError):  # a Status of the API, or etcd's like
            said = str(json.loads(said)["message"])
        return redact("; ".join(failed) or said)[:700]


class Unanswered(Failure):
    """A request failed. Whoever polls catches this; a lost SSH session is a plain Failure."""

    def __init__(self, node: str, service: str, request: str, answer: Answer) -> None:
        message = f"{service} did not accept {request}: {answer.reason}"
        fix = "`omnia-guest status` shows what is unhealthy. Run again when that is mended."
        super().__init__(Finding(Stage.APPLICATION, message, fix, node=node, field=service))


def condition(item: Object, kind: str = "Ready") -> Object:
    return next((c for c in item.get("status", {}).get("conditions", []) if c["type"] == kind), {})


def is_ready(item: Object) -> bool:
    return condition(item).get("status") == "True"


def kubelet_version(node: Object) -> str:
    return str(node.get("status", {}).get("nodeInfo", {}).get("kubeletVersion", ""))


@dataclass(frozen=True)
class Api:
    remote: Remote
    address: str
    pace: Pace

    @property
    def kubectl(self) -> tuple[str, ...]:
        server = f"https://{self.address}:{API_PORT}"
        return "kubectl", f"--kubeconfig={ADMIN_CONF}", f"--server={server}", "--cache-dir="

    async def ask(self, method: str, path: str, body: object = None, kind: str = "json") -> Answer:
        sent, server = None if body is None else json.dumps(body), f"{self.address}:{API_PORT}"
        request = (server, method, path, sent, f"application/{kind}")
        return Answer(**await self.remote.call(api, *request, self.pace.request))

    async def readyz(self) -> Answer:
        return await self.ask("GET", "/readyz")

    async def require_ready(self) -> bool:
        if not (answer := await self.readyz()).ok:
            raise Unanswered(self.remote.node, "kube-apiserver", "GET /readyz", answer)
        return True

    async def get(self, path: str) -> Object:
        """The object, or an empty one if it does not exist."""
        return await self._expect("GET", path)

    async def get_all(self, *paths: str) -> list[Object]:
        """Like `get` for each, at the cost of one. A list must fit in one page."""
        replies = await self.remote.call(api_reads, f"{self.address}:{API_PORT}", [*paths], self.pace.request)
        return [
            self._object("GET", path, Answer(**reply)) for path, reply in zip(paths, replies, strict=True)
        ]

    async def items(self, path: str) -> list[Object]:
        return [item async for item in self.each(path)]

    async def each(self, path: str) -> AsyncIterator[Object]:
        """A page at a time: a cluster may have thousands of workers."""
        first = page = f"{path}{'&' if '?' in path else '?'}limit={PAGE}"
        while True:
            found = await self.get(page)
            for item in found.get("items") or []:
                yield item
            if not (token := found.get("metadata", {}).get("continue")):
                return
            page = f"{first}&continue={quote(token)}"

    async def execute(self, via: Remote, pod: Object, command: Sequence[str]) -> tuple[str, str]:
        """The output and the errors of a command in a pod, asked for from the guest `via`."""
        where, words = pod["metadata"], [("command", word) for word in command]
        query = urlencode([("stdout", "1"), ("stderr", "1"), *words])
        path = f"/api/v1/namespaces/{where['namespace']}/pods/{where['name']}/exec?{query}"
        return await via.call(api_exec, f"{self.address}:{API_PORT}", path, self.pace.request * 2)

    async def apply(self, path: str, item: Object) -> None:
        await self._expect("PATCH", f"{path}?fieldManager=omnia-guest&force=true", item, "apply-patch+yaml")

    async def patch(self, path: str, patch: Object) -> None:
        await self._expect("PATCH", path, patch, "strategic-merge-patch+json")

    async def delete(self, path: str) -> None:
        await self._expect("DELETE", path)

    async def _expect(self, method: str, path: str, body: object = None, kind: str = "json") -> Object:
        return self._object(method, path, await self.ask(method, path, body, kind))

    def _object(self, method: str, path: str, answer: Answer) -> Object:
        if answer.status == 404 and method in ("GET", "DELETE"):
            return {}
        if not answer.ok:
            raise Unanswered(self.remote.node, "kube-apiserver", f"{method} {path}", answer)
        return dict(json.loads(answer.body))


@dataclass(frozen=True)
class EtcdMember:
    id: str
    name: str  # empty until it has started once
    address: str
    learner: bool


@dataclass(frozen=True)
class EtcdStatus:
    member: str
    leader: str | None
    raft_index: int
    cluster: str = ""
    revision: int = 0
    size: int = 0  # of its database, in bytes
    in_use: int = 0
    errors: tuple[str, ...] = ()  # the cluster's alarms among them


@dataclass(frozen=True)
class Etcd:
    """The member on this guest."""

    remote: Remote
    pace: Pace

    async def ask(self, path: str, body: object = None) -> Answer:
        sent = None if body is None else json.dumps(body)
        return Answer(**await self.remote.call(etcd, path, sent, self.pace.request))

    async def health(self) -> Answer:
        """Succeeds only for a member that has no alarm and reaches a quorum."""
        return await self.ask("/health")

    async def members(self) -> list[EtcdMember]:
        return [
            EtcdMember(
                member["ID"],
                member.get("name", ""),
                member["peerURLs"][0].partition("//")[2].rpartition(":")[0],
                member.get("isLearner", False),
            )
            for member in (await self._expect("/v3/cluster/member/list", {}))["members"]
        ]

    async def status(self) -> EtcdStatus:
        found = await self._expect("/v3/maintenance/status", {})
        header = found["header"]
        return EtcdStatus(
            header["member_id"],
            found.get("leader"),
            int(found.get("raftIndex", 0)),
            header["cluster_id"],
            int(header.get("revision", 0)),
            int(found.get("dbSize", 0)),
            int(found.get("dbSizeInUse", 0)),
            tuple(found.get("errors", ())),
        )

    async def remove(self, member: EtcdMember) -> None:
        await self._expect("/v3/cluster/member/remove", {"ID": member.id})

    async def reads(self) -> Object:
        """It needs the quorum, and unlike `health` it passes under the NOSPACE alarm."""
        return await self._expect("/v3/kv/range", {"key": "AA=="})

    async def compact(self, revision: int) -> None:
        """It returns when this member has worked that off, also if another was asked first."""
        answer = await self.ask("/v3/kv/compaction", {"revision": revision, "physical": True})
        if not answer.ok and "has been compacted" not in answer.body:
            raise Unanswered(self.remote.node, "etcd", "a compaction", answer)

    async def defragment(self) -> None:
        await self._expect("/v3/maintenance/defragment", {})

    async def alarmed(self, alarm: str) -> list[str]:
        """The ids of the members that have raised it."""
        raised = (await self._expect("/v3/maintenance/alarm", {"action": "GET"})).get("alarms", [])
        return [each.get("memberID", "0") for each in raised if each["alarm"] == alarm]

    async def disarm(self, alarm: str, members: list[str]) -> None:
        for member in members:
            request = {"action": "DEACTIVATE", "memberID": member, "alarm": alarm}
            await self._expect("/v3/maintenance/alarm", request)

    async def _expect(self, path: str, body: object) -> Object:
        answer = await self.ask(path, body)
        if not answer.ok:
            raise Unanswered(self.remote.node, "etcd", path, answer)
        return dict(json.loads(answer.body))
