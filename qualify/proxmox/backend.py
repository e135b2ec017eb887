"""The Proxmox provider: what is done once for a lab, and what its worker does for each scenario."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ...core import events, files, process
from ...core.documents import Model
from ...core.findings import Failure, Finding, Stage, raise_on_errors
from ...evidence.release.verify import Verified
from ...inventory.site import Network, Node
from ..lab.labs import Lab
from ..lab.plan import Plan
from ..lab.provider import Guest, Segment, Setup, Unsupported
from ..scenarios.scenario import Scenario
from . import capabilities, machine, pool, server, volumes
from .api import Api, Unreachable
from .server import Server


class NoServer(Failure):
    """None was given, or none answered the first request. Nothing was made."""


class Remembered(Model):
    format: Literal[1] = 1
    server: Server  # whole, so that a later edit of its file cannot send the clean-up elsewhere
    mark: str  # starts the name of all that the lab makes
    open_tasks: Path


def prepare(lab: Lab, release: Verified, scenarios: Sequence[Scenario], settings: Mapping[str, str]) -> Setup:
    """`settings["file"]` is the server's file."""
    chosen = _server(settings, scenarios)
    token = server.token(chosen)
    open_tasks = lab.folder / "proxmox-tasks"
    open_tasks.mkdir()
    api = Api(chosen, token, open_tasks)
    mark = f"{pool.PREFIX}{secrets.token_hex(4)}"
    groups = [each.guests for each in scenarios]
    guests = [guest for group in groups for guest in group]
    with events.step("Survey the Proxmox node"):
        try:
            capabilities.version(api)
        except Unreachable as silence:
            raise NoServer(*silence.findings) from None
        raise_on_errors(capabilities.lacking_access(api, agent=any(each.guest_agent for each in guests)))
        found = capabilities.gather(api)
        if unmet := list(capabilities.against_profile(found, release.profile)):
            raise Unsupported(*unmet)
        disks = [_disk(release, kind, lab, mark) for kind in sorted({each.disk_format for each in guests})]
        size = sum(each.path.stat().st_size for each in disks)
        raise_on_errors(capabilities.against_needs(found, chosen, groups, size))
    noted = Remembered(server=chosen, mark=mark, open_tasks=open_tasks).model_dump_json()
    lab.remember("proxmox", noted)
    for disk in disks:
        with events.step(f"Upload the {disk.suffix} disk"):
            volumes.upload(api, disk)
    # The worker gets the token in its environment. The product can read every file that the worker can.
    hidden = ["--ro-bind", "/dev/null", str(chosen.token_file.resolve())] if chosen.token_file else []
    own = {"proxmox": noted} | {each.suffix: each.volume(api) for each in disks}
    accelerator: Literal["kvm", "tcg"] = "kvm" if found.kvm else "tcg"
    return Setup(accelerator, lab.folder, hidden, own, {server.TOKEN_VARIABLE: token.text()}, local=False)


def clean(remembered: Mapping[str, str]) -> None:
    made = Remembered.model_validate_json(remembered["proxmox"])
    try:
        _remove(Api(made.server, server.token(made.server), made.open_tasks), made)
    except Failure as failure:
        message = f"VMs and files whose names start with {made.mark} may be left on {made.server.url}."
        left = Finding(Stage.PROVIDER, message, "Mend the cause, then run `omnia-release lab down`.")
        raise Failure(*failure.findings, left) from None


def _remove(api: Api, made: Remembered) -> None:
    api.settle()
    pool.remove(api, made.mark)
    for content in ("iso", "import"):
        volumes.remove(api, f"{made.server.file_storage}:{content}/{made.mark}-")


@contextmanager
def connect(plan: Plan) -> Iterator["Provider"]:
    made = Remembered.model_validate_json(plan.settings["proxmox"])
    token = server.token(made.server.model_copy(update={"token_file": None}))
    yield Provider(plan, Api(made.server, token, made.open_tasks), made.mark)


@dataclass(frozen=True)
class Provider:
    plan: Plan
    api: Api
    mark: str

    def versions(self) -> dict[str, str]:
        return {"proxmox": capabilities.version(self.api)}

    def segment(self, scenario: Scenario) -> AbstractContextManager[Segment]:
        chosen = self.api.server
        nodes = [
            # An address keeps its MAC for the whole lab, so that no neighbour's ARP cache goes stale.
            Node(hostname=f"kcp{index}", address=address, mac=f"02{self.mark[-8:]}{index:02x}")
            for index, address in enumerate(chosen.addresses[: len(scenario.guests)], 1)
        ]
        network = Network(prefix=chosen.prefix, gateway=chosen.gateway)
        return nullcontext(Segment(chosen.bridge, nodes, chosen.vip, network))

    def machine(self, guest: Guest, segment: Segment) -> AbstractContextManager[machine.Machine]:
        disk = self.plan.settings[guest.hardware.disk_format]
        return machine.started(self.api, self.mark, guest, disk, kvm=self.plan.accelerator == "kvm")


def _server(settings: Mapping[str, str], scenarios: Sequence[Scenario]) -> Server:
    if "file" not in settings:
        raise NoServer(Finding(Stage.PROVIDER, "No Proxmox server was given.", "Give --proxmox FILE."))
    chosen = server.load(Path(settings["file"]))
    largest = max(scenarios, key=lambda each: len(each.guests))
    if len(largest.guests) > len(chosen.addresses):
        message = f"The scenario {largest.name} needs {len(largest.guests)} addresses."
        raise Failure(Finding(Stage.INPUT, message, "List more.", field="addresses", file=settings["file"]))
    return chosen


def _disk(release: Verified, kind: str, lab: Lab, mark: str) -> volumes.Upload:
    if kind == "qcow2":
        return volumes.Upload(release.qcow2, release.disk_sha256, mark, kind)
    raw = lab.folder / "disk.raw"
    argv: process.Argv = ["zstd", "--decompress", "--quiet", "--sparse", "-o", raw, release.raw]
    process.run(argv, stage=Stage.ARTIFACT, timeout=900)
    return volumes.Upload(raw, files.sha256(raw), mark, kind)
