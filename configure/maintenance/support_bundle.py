"""A support bundle: what `status` found, and each node's logs, with no secret."""

import io
import json
import tarfile
import time
from pathlib import Path

from ...core import events, files
from ...core.findings import Failure, Finding, Stage
from ...core.secrets import redact, redact_all
from ...core.text import MIB
from .. import workflow
from ..checks.session import session
from ..guests.guest import Guest, at_once
from ..guests.run import Run
from ..onguest.journal import journals
from ..onguest.pods import COMPONENTS, pod_logs
from ..onguest.system import tail
from ..readiness.diagnosis import explaining

JOURNAL_LINES = 3000
LOG_BYTES = MIB // 2
_JOURNALS = ["kubelet", "containerd", "keepalived", "omnia-guest-routes", "ssh", "cloud", "kernel"]
_JOURNALS += ["systemd-networkd", "systemd-journald", "omnia-guest-share", "omnia-guest-undo"]
_JOURNALS += ["omnia-guest-snapshot", "unattributed"]
# What is collected is listed, never searched for, so that no key is read in the first place.
_COMMANDS: dict[str, tuple[str, ...]] = {
    "units.txt": ("systemctl", "list-units", "--no-pager", "--type=service", "--all"),
    "addresses.txt": ("ip", "-details", "-statistics", "address"),
    "routes.txt": ("ip", "route"),
    "listeners.txt": ("ss", "--listening", "--tcp", "--numeric", "--processes"),
    "nftables.txt": ("nft", "list", "ruleset"),
    "disks.txt": ("df", "--human-readable", "/", "/var/lib/etcd"),
    "images.txt": ("ctr", "--namespace=k8s.io", "images", "list"),
}
_FILES = [
    *(f"/etc/kubernetes/manifests/{name}.yaml" for name in COMPONENTS),
    *("/etc/omnia-guest/guest.json", "/var/lib/omnia-guest/claim.json", "/var/lib/kubelet/config.yaml"),
    *("/etc/keepalived/keepalived.conf", "/etc/cni/net.d/10-omnia-guest.conflist"),
    *("/proc/meminfo", "/proc/loadavg"),
]
_LISTS = ("nodes", "pods", "events", "daemonsets", "deployments")


async def collect(run: Run, out: Path) -> None:
    """Writes what it could get. What is wrong with the cluster is in the bundle, and fails nothing here."""
    if out.exists():
        message = f"{out} exists."
        raise Failure(Finding(Stage.INPUT, message, "Name another file.", field="out", file=str(out)))
    entries: dict[str, str] = {}
    async with session(run):
        try:
            async with explaining(run):
                await workflow.judge_cluster(run)
        except Failure as failure:
            run.report.warnings += map(Finding.as_warning, failure.findings)
        ours = [guest for guest in run.guests if run.report.nodes[guest.hostname].configuration != "foreign"]
        with events.step("Collect the logs"):
            await at_once(_from_node(run, guest, entries) for guest in ours)
    findings = [each.to_json() for each in run.report.errors + run.report.warnings]
    entries["status.json"] = _json({"format": 1, "findings": findings, **run.report.to_json()})
    entries["site.json"] = _json(run.site.model_dump(mode="json"))
    entries["events.jsonl"] = tail(run.site.state / "events.jsonl", 4 * LOG_BYTES)
    files.write(out, _archive(entries), mode=0o600)
    run.report.more["bundle"] = {"file": str(out), "entries": len(entries)}
    if ours:
        run.report.excuse_errors()


async def _from_node(run: Run, guest: Guest, entries: dict[str, str]) -> None:
    remote, commands = guest.remote, dict(_COMMANDS)
    found: dict[str, str] = {}
    try:
        found |= {f"files{path}": text for path, text in (await remote.read(*_FILES)).items() if text}
        logs = await remote.call(pod_logs, LOG_BYTES)
        found |= {f"pods/{name}": text for name, text in logs.items()}
        logs = await remote.call(journals, _JOURNALS, JOURNAL_LINES, "short-iso-precise", run.pace.command)
        found |= {f"journal/{name}.log": text for name, text in logs.items()}
        if guest.joined and (await guest.api.readyz()).ok:
            # Tables only: whole objects would show the values of environment variables.
            commands |= {
                f"cluster/{kind}.txt": (*guest.api.kubectl, "get", kind, "-A", "-owide") for kind in _LISTS
            }
        for name, argv in commands.items():
            done = await remote.run(*argv, seconds=run.pace.request * 3, check=False)
            found[name] = done.stdout + done.stderr
    except Failure as failure:
        message = f"The bundle lacks some of this node's logs: {failure}"
        run.report.warn(Stage.REACHABILITY, message, "Run again for the rest.", node=guest.hostname)
    entries |= {f"nodes/{guest.hostname}/{name}": text for name, text in found.items()}


def _json(value: object) -> str:
    return json.dumps(redact_all(value), indent=2, default=str) + "\n"


def _archive(entries: dict[str, str]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=6) as archive:
        for name, text in sorted(entries.items()):
            # JSON was masked value by value: masking it as text could swallow a closing quote.
            data = (text if name in ("status.json", "site.json", "events.jsonl") else redact(text)).encode()
            entry = tarfile.TarInfo(f"omnia-guest-support/{name}")
            entry.size, entry.mtime, entry.mode = len(data), int(time.time()), 0o600
            archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()
