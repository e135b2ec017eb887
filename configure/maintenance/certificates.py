"""See when the control plane's certificates end, and renew them one node at a time."""

from datetime import UTC, datetime, timedelta
from functools import partial

from cryptography import x509

from ...core import events
from ...core.findings import Stage
from ..checks.session import session
from ..cluster import access, kubeadm, turns
from ..cluster.render import kubeadm as config
from ..guests.guest import Guest, at_once, unhealthy
from ..guests.kube import API_PORT
from ..guests.report import judged
from ..guests.run import Run
from ..onguest.kube import KUBELET_CLIENT
from ..onguest.maintain import end_control_plane, served_certificate
from ..readiness.causes.kubelet import AUTHORITIES
from ..readiness.diagnosis import explaining
from ..readiness.settle import settle
from ..ssh.remote import File

# On each node that a renewal has finished, until it has finished all. It holds the new certificate.
_RENEWED = "/var/lib/omnia-guest/renewed.crt"
_RESUMABLE = timedelta(days=1)


async def check(run: Run, within: timedelta) -> None:
    async with session(run):
        members = access.members(run)
        access.excuse(run, lambda finding: finding.stage is Stage.PROFILE)
        _judge(run, members, within)


async def renew(run: Run) -> None:
    async with session(run, lock=not run.options.dry_run), explaining(run):
        run.stop_on_errors()
        members = access.members(run)
        sick = await unhealthy(members, api=True)
        if len(members) == 1 and not sick:
            message = "With one node, the API pauses while that node's programs restart."
            run.report.warn(Stage.APPLICATION, message, "Use three nodes to avoid that.", field="nodes")
        for guest in turns.order(members, sick, run.vip):
            if guest not in sick and await _just_renewed(guest):
                events.note(f"{guest.hostname}: renewed by a run that was cut short", node=guest.hostname)
                continue
            with events.step(f"Renew on {guest.hostname}"):
                await _renew_on(run, guest, [peer for peer in run.guests if peer is not guest])
        if not run.options.dry_run:
            with events.step("Check readiness"):
                await settle(run, members, run.pace.ready)
            await at_once(guest.remote.run("rm", "-f", _RENEWED) for guest in members)
        _judge(run, members, None if run.options.dry_run else timedelta(0))


def _judge(run: Run, members: list[Guest], within: timedelta | None) -> None:
    now = datetime.now(UTC)
    listed = run.report.more["certificates"] = []
    for guest in members:
        ends = guest.kubernetes.expiries
        for name, end in ends.items():
            about = {"node": guest.hostname, "name": name, "authority": name in AUTHORITIES}
            listed.append(about | {"expires": end.isoformat(), "days_left": (end - now).days})
        if within is None:
            continue
        due = [name for name, end in ends.items() if end - now <= within]
        problem, fix = None, "Run `omnia-guest certs renew`."
        if unreadable := sorted(
            {*guest.kubernetes.certificates, *AUTHORITIES, "apiserver.crt"} - ends.keys()
        ):
            problem = f"Missing, or not a certificate: {', '.join(unreadable)}."
            fix = "Have the VM re-created, and take it in with `omnia-guest configure --replace`."
        elif due:
            first = min(ends.values())
            problem = (
                f"Certificates {'ended' if first <= now else 'end'} on {first:%Y-%m-%d}: {', '.join(due)}."
            )
            if set(due) & set(AUTHORITIES):
                fix = "`certs renew` keeps the CAs. Follow Kubernetes' guide to rotating them by hand."
        detail = f"none ends within {within.days} days"
        run.report.record([judged(Stage.APPLICATION, "certificates", guest.hostname, problem, detail, fix)])


def _lapsed(guest: Guest) -> bool:
    """Without the kubelet's: the pods that it started live on."""
    ends = guest.kubernetes.expiries
    return any(ends[name] <= datetime.now(UTC) for name in ends.keys() - {KUBELET_CLIENT.name})


async def _just_renewed(guest: Guest) -> bool:
    noted, state = (await guest.remote.read(_RENEWED))[_RENEWED], guest.kubernetes
    if not noted or noted != state.certificates.get("apiserver.crt") or KUBELET_CLIENT.name in state.expiries:
        return False
    issued = x509.load_pem_x509_certificate(noted.encode()).not_valid_before_utc
    return datetime.now(UTC) - issued < _RESUMABLE


async def _renew_on(run: Run, guest: Guest, peers: list[Guest]) -> None:
    # Peers whose certificates have ended cannot be healthy before their turn, and may hold the quorum.
    waited_for = not any(map(_lapsed, peers))
    serving = await turns.healthy(guest)
    if serving and not run.imagined:
        await turns.require_healthy(run, peers, guest)
    await run.change(guest, "renew its certificates", partial(_issue, run, guest))
    try:
        if serving and peers:
            await run.change(guest, "stand back from the VIP", partial(turns.yield_vip, run, guest))
        await run.change(guest, "restart its control plane", partial(_restart, run, guest, waited_for))
    finally:
        await turns.stand_again(run, guest)


async def _issue(run: Run, guest: Guest) -> None:
    # Given a configuration, kubeadm needs no API server. The token in it is never published.
    async with kubeadm.configured(run, guest) as settings:
        if KUBELET_CLIENT.name in guest.kubernetes.expiries:
            await kubeadm.issue_kubelet_login(guest, settings)
        await guest.remote.run("kubeadm", "certs", "renew", "all", "--config", config.CONFIG)
    await guest.remote.run("sync", "--file-system", "/etc/kubernetes")
    await guest.look_again()


async def _restart(run: Run, guest: Guest, waited_for: bool) -> None:
    async def serves_new() -> bool:
        served = await guest.remote.call(served_certificate, guest.address, API_PORT, run.pace.request)
        return served.split() == guest.kubernetes.certificates["apiserver.crt"].split()

    await guest.remote.call(end_control_plane, run.pace.request)
    # A restarted kubelet has forgotten its back-off, which grows to five minutes.
    await guest.remote.run("systemctl", "restart", "kubelet")
    if waited_for:
        await run.until(guest, "the API server to serve its new certificate", serves_new)
        await run.until(guest, "the API server and etcd", partial(turns.healthy, guest))
        await guest.remote.write(File(_RENEWED, guest.kubernetes.certificates["apiserver.crt"]))
