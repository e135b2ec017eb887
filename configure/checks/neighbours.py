"""Check the network between the guests: their ports, and that nothing else has the VIP."""

from ...core.findings import Stage
from ..guests.guest import Guest, at_once
from ..guests.report import Check, judged
from ..guests.run import Run
from ..onguest import network

PORTS = [2379, 2380, 6443, 10250]


async def check_ports(run: Run) -> list[Check]:
    """A guest that runs no Kubernetes yet listens on its ports for a moment, so that peers can try them."""
    idle = [guest for guest in run.guests if not guest.kubernetes.ever_started]
    taken = await at_once(guest.remote.call(network.listen, guest.address, PORTS) for guest in idle)
    checks = [
        judged(
            Stage.CONFIGURATION,
            "ports_free",
            guest.hostname,
            f"Another program listens on port {', '.join(map(str, ports))}." if ports else None,
            "nothing else listens on them",
            "Stop that program: the guest must be the control plane's alone.",
        )
        for guest, ports in zip(idle, taken, strict=True)
    ]
    if len(run.guests) > 1:
        checks += await at_once(_dial(run, guest, idle) for guest in run.guests)
    await at_once(guest.remote.call(network.stop_listening) for guest in idle)
    return checks


async def _dial(run: Run, guest: Guest, listening: list[Guest]) -> Check:
    targets = [(peer, port) for peer in run.guests if peer is not guest for port in PORTS]
    addresses = [(peer.address, port) for peer, port in targets]
    results = await guest.remote.call(network.dial, addresses, run.pace.probe * 2)
    # Where Kubernetes runs, a refusal means that a service is down, which is for readiness to report.
    closed = [
        f"{peer.hostname} port {port}"
        for (peer, port), result in zip(targets, results, strict=True)
        if result == "blocked" or (result == "refused" and peer in listening)
    ]
    return judged(
        Stage.REACHABILITY,
        "ports",
        guest.hostname,
        f"It cannot reach {', '.join(closed)}." if closed else None,
        f"reaches TCP {', '.join(map(str, PORTS))} on each peer",
        f"Allow TCP {', '.join(map(str, PORTS))} and VRRP between the nodes.",
    )


async def check_vip_is_free(run: Run) -> list[Check]:
    """Something else on the VIP may be this very cluster, on nodes that the site no longer lists."""
    holders = [guest for guest in run.guests if guest.readings.host.holding(run.vip)]
    if holders:
        # Not `guest.claim`: a run cut off while it made the keys again leaves keepalived on a blank node.
        strangers = [guest.hostname for guest in holders if not guest.kubernetes.read_claim()]
    else:
        asker = run.guests[0]
        mac = await asker.remote.call(
            network.who_has, asker.nic.interface, run.vip, min(1, run.pace.probe / 4)
        )
        ours = [guest.nic.mac for guest in run.guests if guest.claim]
        strangers = [f"the machine with the MAC {mac}"] if mac and mac not in ours else []
    problem = f"The VIP {run.vip} is in use by {', '.join(strangers)}." if strangers else None
    fix = (
        "Choose a free address. If that machine is a node of this cluster, list it in the site, "
        "or drop it with `omnia-guest configure --remove NODE`."
    )
    return [judged(Stage.INPUT, "vip_free", None, problem, "no other machine answers for it", fix)]
