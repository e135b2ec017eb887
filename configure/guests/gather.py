"""Reach every node at once, and read what is there. Nothing is judged or changed."""

import getpass
import os
import socket
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack

from ...core import events, wait
from ...core.findings import Failure, Finding, Stage
from ...inventory.site import Node
from ..onguest import kube, serve
from ..onguest.hardware import hardware
from ..onguest.host import cloud_init, host
from ..ssh.connect import Connector
from ..ssh.remote import Remote
from .guest import Guest, at_once
from .observed import CloudInit, Hardware, Host, KubernetesState, Readings
from .report import Check, refusal
from .run import Run


async def connect(run: Run, stack: AsyncExitStack, nodes: Sequence[Node] = ()) -> dict[Node, Remote]:
    """The nodes that answer. The others are recorded as failed checks."""
    connector, nodes = Connector(run.site, run.pace), nodes or run.site.nodes
    sessions = await stack.enter_async_context(AsyncExitStack())
    run.log_in = lambda node, only: connector.open(node, sessions, only)

    async def one(node: Node) -> Remote | Finding:
        try:
            return await connector.open(node, sessions)
        except Failure as failure:
            if failure.findings[0].stage is Stage.INPUT:
                raise
            return failure.findings[0]

    found = await at_once(map(one, nodes))
    while connector.keys.can_unlock:  # a jump host and the nodes may each want a key
        await sessions.aclose()  # they would time out while a person types
        connector.keys.unlock()
        found = await at_once(map(one, nodes))
    outcomes = dict(zip(nodes, found, strict=True))
    for node, outcome in outcomes.items():
        state = run.report.nodes[node.hostname]
        state.reachability = "reachable"
        if isinstance(outcome, Remote):
            run.report.record([Check("reachability", node.hostname, "logged in, and became root")])
        elif outcome.stage is Stage.PROFILE:
            state.profile = "incompatible"
            run.report.record([Check.failed("build_id", outcome)])
        else:
            state.reachability = "unreachable"
            run.report.record([Check.failed("reachability", outcome)])
    return {node: outcome for node, outcome in outcomes.items() if isinstance(outcome, Remote)}


async def lock(run: Run, remotes: dict[Node, Remote]) -> None:
    """In address order, so that of two runs one gets all the locks. They end with the SSH sessions."""
    holder = f"{getpass.getuser()}@{socket.gethostname()}, process {os.getpid()}"
    for node in sorted(remotes, key=lambda node: node.address):
        if other := await remotes[node].call(serve.lock, holder, run.pace.lease + 10):
            message = f"Another run is changing this node: {other}."
            raise Failure(refusal(message, "Wait for it to end, then run again.", "lock", node.hostname))


async def gather(run: Run, remotes: dict[Node, Remote]) -> None:
    run.guests = await at_once(_guest(run, node, remote) for node, remote in remotes.items())


async def _guest(run: Run, node: Node, remote: Remote) -> Guest:
    async def booted() -> bool:
        return CloudInit(**await remote.call(cloud_init)).state != "running"

    # sshd starts before cloud-init's last stage.
    if not await booted():
        events.note(f"{node.hostname}: waiting for cloud-init to finish", node=node.hostname)
        await wait.until_async(booted, timeout=run.pace.start, interval=max(1, run.pace.poll))
    kubernetes = KubernetesState(**await remote.call(kube.kubernetes_state))
    return Guest(node, run.node_name(node), remote, run.pace, await _readings(run, node, remote), kubernetes)


async def read_again(run: Run, guest: Guest) -> None:
    guest.readings = await _readings(run, guest.node, guest.remote)
    await guest.look_again()


async def _readings(run: Run, node: Node, remote: Remote) -> Readings:
    system, vm = Host(**await remote.call(host)), Hardware(**await remote.call(hardware))
    asked, theirs, answered = time.time(), await remote.call(serve.beat), time.time()
    error = (answered - asked) / 2
    readings = Readings(host=system, hardware=vm, clock_offset=theirs - asked - error, clock_error=error)
    return run.options.amend(node, readings) if run.options.amend else readings
