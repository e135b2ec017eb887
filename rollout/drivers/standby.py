"""Keep on the OIM hosts all that a resume needs but its secrets, and try it from there."""

import json
import shlex
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ...core import documents, files, process
from ...core.findings import Finding, Stage
from ...core.secrets import Url
from ...core.text import map_leaves
from ...evidence.signing.trust import TrustFile
from ..gateway import agent
from ..planning.settings import OimHost
from ..update.signing import bundle_path
from .site import Site
from .ssh import complaint

_SECRET = ("identity", "token_file")
_UNPACK = 'set -e; umask 077; mkdir -p "$1"; tar -x --no-same-owner -C "$1"'


def peers(site: Site) -> list[OimHost]:
    return [host for host in (site.settings.oim.hosts if site.settings.oim else []) if host != site.own_host]


def folder(site: Site) -> str:
    assert site.settings.oim
    return f"{site.settings.oim.journal_folder}/resume"


def prepare(site: Site, host: OimHost, manifest: Path | None, kept: Mapping[str, Path]) -> list[Finding]:
    """Leave the files there. `kept` holds more, by their paths under the state's folder."""
    return _send(site, host, folder(site), manifest, kept) or _tried(site, host, folder(site), manifest)


def refresh(site: Site, host: OimHost) -> list[Finding]:
    """The settings may have been mended since the start."""
    return _send(site, host, folder(site), None, {})


def rehearse(site: Site, host: OimHost, manifest: Path | None) -> list[Finding]:
    """The same trial, in a folder that is removed afterwards."""
    if (made := site.ssh.run(host.address, "mktemp", "-d")).returncode:
        return [_cannot(host, complaint(made))]
    there = made.stdout.splitlines()[-1]
    try:
        return _send(site, host, there, manifest, {}) or _tried(site, host, there, manifest)
    finally:
        site.ssh.run(host.address, "rm", "-rf", "--", there)


def _tried(site: Site, host: OimHost, there: str, manifest: Path | None) -> list[Finding]:
    assert site.settings.oim
    words = ["preflight", "--quick", "--json", "--settings", f"{there}/rollout.yml"]
    words += ["--update", f"{there}/update.yml"] if manifest else []
    ran = site.ssh.run(
        host.address, "sh", input=f"{site.settings.oim.command} {shlex.join(words)}", seconds=600
    )
    try:
        found = json.loads(ran.stdout[ran.stdout.index("{") :])["findings"]
    except (ValueError, KeyError):
        fix = "Install this version of omnia-guest[rollout] there. If root's PATH lacks it, set oim.command."
        return [_cannot(host, complaint(ran), fix)]
    errors = [each for each in found if each["severity"] == "error"]
    fix = "There: {} ssh.identity and token_file are not copied, and must be at the same paths."
    return [_cannot(host, each["message"], fix.format(each["fix"])) for each in errors]


def _send(
    site: Site, host: OimHost, there: str, manifest: Path | None, kept: Mapping[str, Path]
) -> list[Finding]:
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as archive:
        contents = {f"state/{name}": path for name, path in kept.items()}
        contents |= dict(_settings(site, host, there, Path(scratch)))
        if manifest:
            contents |= {"update.yml": manifest, "update.yml.sigstore.json": bundle_path(manifest)}
        with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
            for name, path in contents.items():
                if path.exists():  # the trial names what is missing
                    tar.add(path, name)
        archive.seek(0)
        argv = site.ssh.argv(host.address, "sh", "-c", _UNPACK, "sh", there)
        streams: dict[str, Any] = {"stdin": archive, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        with process.spawn(argv, stage=Stage.ROLLOUT, env=agent(), **streams) as child:
            try:
                said = child.communicate(timeout=site.settings.step_seconds)[1].decode(errors="replace")
            except subprocess.TimeoutExpired:
                return [_cannot(host, f"the copy took over {site.settings.step_seconds} s")]
    return (
        [_cannot(host, complaint(process.Completed(child.returncode, "", said)))] if child.returncode else []
    )


def _settings(site: Site, host: OimHost, there: str, scratch: Path) -> Iterator[tuple[str, Path]]:
    """The settings with their paths moved, and the files that those name."""
    settings, copies = site.settings, dict[Path, str]()
    secrets = [getattr(each, key, None) for each in (settings.ssh, *settings.openchami) for key in _SECRET]
    staying = {*secrets, *_shared(site, host)}

    def moved(value: object) -> object:
        if not isinstance(value, Path):
            return value.reveal() if isinstance(value, Url) else value
        name = f"files/{len(copies)}/{value.name}"
        return str(value) if value in staying else f"{there}/{copies.setdefault(value, name)}"

    written: dict[str, object] = {}
    values = settings.model_dump(exclude_none=True) | {"state": f"{there}/state"}
    if settings.trust:
        keys = documents.load(settings.trust, TrustFile).roles.get("release", [])
        written["trust.yml"], values["trust"] = {"format": 1, "roles": {"release": keys}}, "trust.yml"
    for name, value in (written | {"rollout.yml": values}).items():
        files.write(scratch / name, documents.dump_yaml(map_leaves(value, moved)), mode=0o600)
        yield name, scratch / name
    yield from ((name, path) for path, name in copies.items())


def _shared(site: Site, host: OimHost) -> list[Path]:
    """Omnia's own files, where the host has the same. A copy would hide a later change of topology."""
    paths = [path for path in (site.settings.mapping, site.settings.topology) if path and path.is_file()]
    theirs = site.ssh.run(host.address, "sha256sum", "--", *map(str, paths)).stdout if paths else ""
    return [path for path in paths if f"{files.sha256(path)}  {path}\n" in theirs]


def _cannot(host: OimHost, why: str, fix: str = "Check SSH to it, and the space there.") -> Finding:
    message = f"The rollout could not be resumed from this host: {why}"
    return Finding(Stage.ROLLOUT, message, fix, node=host.name, field="peer")
