"""The one-line file with which Omnia's workers join."""

import re
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from ...core import files
from ...core.findings import Failure, Finding, Stage, raise_on_errors
from ..addons import site_checks
from ..checks.session import session
from ..cluster import access, kubeadm, skew, tokens
from ..guests.kube import API_PORT
from ..guests.run import Run

NOTE = "omnia-guest join-command"
LONGEST = timedelta(days=30)
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def lifetime(text: str) -> timedelta:
    written = text.lower().replace(" ", "")
    if re.fullmatch(r"(\d{1,9}[dhms]){1,4}", written):
        seconds = sum(int(count) * _UNITS[unit] for count, unit in re.findall(r"(\d+)(\w)", written))
        if 60 <= seconds <= LONGEST.total_seconds():
            return timedelta(seconds=seconds)
    message = f"--ttl {text} is not a time from 1m to {LONGEST.days}d. Whoever has the token can add a node."
    raise Failure(Finding(Stage.INPUT, message, "Write it as 2h, 90m or 1d12h.", field="--ttl", found=text))


async def write_command(run: Run, out: Path, ttl: timedelta) -> None:
    async with session(run):
        members = access.any_members(run)
        _judge_site(run, {guest.manifest.kubernetes_version for guest in members if guest.read_manifest()})
        pilot = await access.pilot(members)
        token = tokens.new_token()
        name, expires = token.partition(".")[0], datetime.now(UTC) + ttl

        async def issue() -> None:
            await kubeadm.retried(pilot, partial(tokens.publish, pilot, token, ttl.total_seconds(), NOTE))
            try:
                await run.until(pilot, "the token to be signed", partial(tokens.usable, pilot, token))
                # Omnia's workers refuse any other shape, even a comment or a first line of #!.
                proof = f"--token {token} --discovery-token-ca-cert-hash {pilot.kubernetes.authority}"
                files.write(out, f"kubeadm join {run.vip}:{API_PORT} {proof}\n", mode=0o600)
            except OSError:
                await pilot.api.delete(f"{tokens.SECRETS}/bootstrap-token-{name}")
                raise

        await run.change(pilot, "issue a token for workers", issue)
        run.report.more |= {"file": str(out), "token_id": name, "expires": f"{expires:%Y-%m-%dT%H:%M:%SZ}"}


def _judge_site(run: Run, servers: set[str]) -> None:
    findings = [*site_checks.without_repository(run.site), *skew.of_stated(run.site.workers.version, servers)]
    run.report.warnings += raise_on_errors(findings)
    if run.site.cluster.cni == "builtin":
        message = "The built-in pod network spans only the control plane, so a worker will not become Ready."
        fix = "For workers, configure new VMs with `cluster.cni: external`."
        run.report.warn(Stage.INPUT, message, fix, field="cluster.cni", expected="external", found="builtin")
