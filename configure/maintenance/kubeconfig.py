"""Give an administrator a kubeconfig with a certificate of their own. The nodes' own keys stay there."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ...core import files
from ...core.findings import Failure, Finding, Stage
from ...core.text import MIB, read_bytes
from ..checks.session import members, session
from ..guests.guest import Guest
from ..guests.kube import API_PORT
from ..guests.run import Run

HEADER = "# Written by omnia-guest kubeconfig. It is a secret: it gives full control of the cluster.\n"
ADMINISTRATORS = "kubeadm:cluster-admins"
_KUBEADM = "kubeadm.k8s.io/v1beta4"


async def issue(run: Run, out: Path, *, user: str, days: int, force: bool) -> None:
    """Needs one configured node, and no healthy cluster: it is most wanted when things are wrong."""
    if not force and out.is_file() and not _ours(out):
        message = f"{out} exists, and this command did not write it."
        fix = "Name another file, or replace it with --force."
        raise Failure(Finding(Stage.INPUT, message, fix, field="out", file=str(out)))
    async with session(run):
        signer = next((guest for guest in members(run) if _trusted(run, guest)), None)
        if signer is None:
            run.stop_on_errors()
            message = "No node is configured yet."
            raise Failure(
                Finding(Stage.CONFIGURATION, message, "Run `omnia-guest configure`.", field="cluster")
            )
        text = await _sign(run, signer, user, days)
    files.write(out, HEADER + text, mode=0o600)
    run.report.excuse_errors()
    ends = min(datetime.now(UTC) + timedelta(days=days), signer.kubernetes.expiries["ca.crt"])
    run.report.more["kubeconfig"] = {
        "file": str(out),
        "user": user,
        "expires": ends.isoformat("T", "seconds"),
    }


def _ours(path: Path) -> bool:
    return path.stat().st_size <= MIB and read_bytes(path, limit=MIB).startswith(HEADER.encode())


def _trusted(run: Run, guest: Guest) -> bool:
    manifest = guest.read_manifest()
    return bool(manifest and run.admitted.release_of(manifest.build_id) and guest.kubernetes.authority)


async def _sign(run: Run, guest: Guest, user: str, days: int) -> str:
    documents: list[dict[str, object]] = [
        {"kind": "InitConfiguration", "localAPIEndpoint": {"advertiseAddress": guest.address}},
        {
            "kind": "ClusterConfiguration",
            "clusterName": run.site.cluster.name,
            "kubernetesVersion": f"v{guest.manifest.kubernetes_version}",
            "controlPlaneEndpoint": f"{run.vip}:{API_PORT}",
        },
    ]
    text = "".join(f"---\n{json.dumps({'apiVersion': _KUBEADM, **each})}\n" for each in documents)
    words = ("kubeconfig", "user", "--config=/dev/stdin", f"--client-name={user}", f"--org={ADMINISTRATORS}")
    # This command ignores the configuration's certificateValidityPeriod.
    return (await guest.remote.run("kubeadm", *words, f"--validity-period={days * 24}h", stdin=text)).stdout
