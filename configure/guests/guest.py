"""A guest that we are logged in to, and what we saw there."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from pydantic import ValidationError

from ...core import wait
from ...core.findings import Failure, Finding
from ...inventory.site import Node
from ...profiles.guest import GuestManifest
from ..onguest import kube, network
from ..ssh.remote import Pace, Remote
from .kube import Api, Etcd
from .observed import GROUP_KEY, Address, Claim, KubernetesState, Readings

T = TypeVar("T")


@dataclass(eq=False)
class Guest:
    node: Node
    name: str  # in Kubernetes
    remote: Remote
    pace: Pace
    readings: Readings
    kubernetes: KubernetesState
    # Given what has failed, the faults that no waiting will mend. Only `configure` has one.
    diagnose: Callable[[Sequence[Finding]], Awaitable[list[Finding]]] | None = None

    @property
    def hostname(self) -> str:
        return self.node.hostname

    @property
    def address(self) -> str:
        return str(self.node.address)

    @property
    def api(self) -> Api:
        """This node's own API server."""
        return Api(self.remote, self.address, self.pace)

    @property
    def etcd(self) -> Etcd:
        return Etcd(self.remote, self.pace)

    @property
    def claim(self) -> Claim | None:
        """A claim counts once the node holds something of the cluster."""
        return None if self.kubernetes.blank else self.kubernetes.read_claim()

    @property
    def joined(self) -> bool:
        return self.claim is not None and self.claim.stage != "started"

    @property
    def in_control_plane(self) -> bool:
        return self.joined and self.claim is not None and GROUP_KEY not in self.claim.settings

    @property
    def configured(self) -> bool:
        return self.claim is not None and self.claim.stage == "configured"

    def read_manifest(self) -> GuestManifest | None:
        try:
            return GuestManifest.model_validate_json(self.readings.host.manifest or "")
        except ValidationError:
            return None

    @property
    def manifest(self) -> GuestManifest:
        """For a guest that passed validation, as is `nic`."""
        manifest = self.read_manifest()
        assert manifest
        return manifest

    @property
    def nic(self) -> Address:
        nic = self.readings.host.holding(self.address)
        assert nic
        return nic

    async def look_again(self) -> None:
        self.kubernetes = KubernetesState(**await self.remote.call(kube.kubernetes_state))

    async def holds(self, address: str) -> bool:
        return any(Address(**each).address == address for each in await self.remote.call(network.addresses))


async def at_once(work: Iterable[Awaitable[T]]) -> list[T]:
    """Let each piece of work end, then report all their failures together."""
    outcomes = await asyncio.gather(*work, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, BaseException) and not isinstance(outcome, Failure):
            raise outcome
    if failures := [outcome for outcome in outcomes if isinstance(outcome, Failure)]:
        findings = [finding for failure in failures for finding in failure.findings]
        raise Failure(*(each for index, each in enumerate(findings) if each not in findings[:index]))
    return [outcome for outcome in outcomes if not isinstance(outcome, BaseException)]


async def unhealthy(guests: list[Guest], *, api: bool = False, patience: float = 0) -> list[Guest]:
    """Those whose etcd reaches no quorum or, with `api`, whose API is not ready. `patience` is in seconds."""
    sick: list[Guest] = []

    async def well(guest: Guest) -> bool:
        asked = [guest.etcd.health(), guest.api.readyz()] if api else [guest.etcd.health()]
        return all(answer.ok for answer in await at_once(asked))

    async def all_well() -> bool:
        sick[:] = [each for each, ok in zip(guests, await at_once(map(well, guests)), strict=True) if not ok]
        return not sick

    await wait.until_async(all_well, timeout=patience, interval=1)
    return sick
