"""Run the guest's Helm on a release. Its values are only ever in that one process's memory."""

import base64
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ruamel.yaml.nodes import Node, ScalarNode

from ...core.findings import Failure, Finding, Stage
from ...core.process import Completed
from ...core.secrets import MASK, redact
from ..cluster import kubeadm
from ..guests.guest import Guest
from ..guests.kube import ADMIN_CONF, API_PORT, Object
from ..images.manifests import Addon, Workload, objects_in, workloads_in
from ..images.yaml_nodes import at, documents, items_at, text_at, walk
from ..onguest.system import OUTPUT_LIMIT
from .charts import Release

_MARK = "omnia-guest-digest"
# A file system in memory that no other process sees, and that ends with this one, however it ends.
_PRIVATE = ("unshare", "--mount", "sh", "-ec")
_ENTER = "mount -t tmpfs -o mode=700 tmpfs /tmp; cd /tmp; export HOME=/tmp; "
_UNPACK = 'base64 -d | tar -xzm; exec "$@"'
# kubectl's own --namespace refuses the objects that name another.
_WITHIN = (
    f'cp {ADMIN_CONF} config; kubectl --kubeconfig=config config set-context --current "$0" >&2; exec "$@"'
)
_BUSY = ("pending-install", "pending-upgrade", "pending-rollback", "uninstalling")


async def render(guest: Guest, release: Release, apis: Iterable[str], *, live: bool) -> Release:
    """Changes nothing. `apis` are those that the cluster will have by then."""
    words = [
        "template",
        "--include-crds",
        "--skip-tests",
        f"--kube-version={guest.manifest.kubernetes_version}",
    ]
    words += [f"--api-versions={each}" for each in apis] + ["--dry-run=server"] * live
    if (done := await _on_chart(guest, release, words, live=live)).returncode:
        raise Failure(refusal(release, done.stderr))
    return with_text(release, done.stdout)


def with_text(release: Release, text: str) -> Release:
    if len(text.encode()) >= OUTPUT_LIMIT:
        raise Failure(refusal(release, f"it renders to more than {OUTPUT_LIMIT >> 20} MiB"))
    try:
        objects = objects_in(documents(release.path, text))
        events = {id(each): text_at(each, "metadata", "annotations", "helm.sh/hook") for each in objects}
        lasting = tuple(each for each in objects if not events[id(each)])
        hooks = [each for each in objects if re.search("install|upgrade", events[id(each)])]
        own, passing = (workloads_in(release.path, each, release.namespace) for each in (lasting, hooks))
    except Failure as failure:
        (finding,) = failure.findings  # its line is one of the rendered text, which nobody has
        sources = re.findall(r"(?m)^# Source: (.*)", "\n".join(text.split("\n")[: finding.line]))
        raise Failure(refusal(release, " ".join([*sources[-1:], finding.message]))) from None
    own, passing = _without_lines(own), _without_lines(passing)
    return replace(release, text=text, workloads=own, objects=lasting, hooks=Addon(release.path, "", passing))


def _without_lines(workloads: Iterable[Workload]) -> tuple[Workload, ...]:
    return tuple(
        replace(each, images=tuple(replace(i, line=None) for i in each.images)) for each in workloads
    )


async def installed(pilot: Guest, release: Release) -> str | None:
    """Its objects as Helm applied them, or None unless it is deployed from this chart and these values."""
    revisions = await _revisions(pilot, release)
    last = revisions[-1]["labels"] if revisions else {}
    if (last.get("status"), last.get(_MARK)) != ("deployed", release.digest[:40]):
        return None
    get = partial(pilot.remote.run, *_helm(pilot, release), "get", "manifest", release.name)
    return (await kubeadm.retried(pilot, get)).stdout


async def version(pilot: Guest, release: Release) -> str | None:
    """Of the chart that it was last deployed from."""
    for each in await _revisions(pilot, release):
        if each["labels"]["status"] == "deployed":
            words = ("get", "metadata", release.name, f"--revision={each['labels']['version']}", "-o=json")
            get = partial(pilot.remote.run, *_helm(pilot, release), *words)
            return str(json.loads((await kubeadm.retried(pilot, get)).stdout)["version"])
    return None


async def install(pilot: Guest, release: Release) -> Completed:
    """Show what it says only through `masked`."""
    for name in unfinished(await _revisions(pilot, release)):
        await kubeadm.retried(pilot, partial(pilot.api.delete, f"{_secrets(release)}/{name}"))
    words = ["upgrade", "--install", "--create-namespace", "--reset-values", "--hide-notes"]
    words += [f"--labels={_MARK}={release.digest[:40]}", f"--timeout={pilot.pace.start:g}s"]
    return await _on_chart(pilot, release, words, live=True)


def unfinished(revisions: Sequence[Object]) -> list[str]:
    """The records to forget. Helm then takes up the objects that they made, and deletes none.

    Helm refuses to go on from one that was killed. After a failed installation it would skip its hooks.
    """
    worked = any(each["labels"]["status"] in ("deployed", "superseded") for each in revisions)
    forget = _BUSY if worked else (*_BUSY, "failed")
    return [each["name"] for each in revisions if each["labels"]["status"] in forget]


async def kubectl(pilot: Guest, release: Release, *words: str) -> Completed:
    """On the release's text, in which an object that names no namespace is in the release's."""
    argv = (*_PRIVATE, _ENTER + _WITHIN, f"--namespace={release.namespace}", *pilot.api.kubectl)
    return await pilot.remote.run(*argv, "--kubeconfig=config", *words, stdin=release.text, check=False)


def masked(release: Release, said: str) -> str:
    """Helm and the API server quote values in their errors. Not `secrets.register`: most are plain words."""
    leaves = walk([each.root for each in release.values if each.root])
    texts = {each.value for each in leaves if isinstance(each, ScalarNode)}
    texts |= {line.strip() for text in texts for line in text.splitlines()}
    texts = {text for text in texts if len(text) > 3 and text not in ("true", "false", "null")}
    forms = {json.dumps(text, ensure_ascii=False)[1:-1] for text in texts}
    forms |= {base64.b64encode(text.encode(errors="replace")).decode() for text in texts}
    for text in sorted(texts | forms, key=len, reverse=True):
        said = said.replace(text, "\0")
    return redact(said.replace("\0", MASK))


def refusal(release: Release, said: str) -> Finding:
    file, line = _place(release, said)
    lines = [each[:400] for each in masked(release, said).splitlines() if each and "--debug" not in each]
    message = f"Helm cannot render the release {release.name}: " + "\n".join(lines[:15]).removeprefix(
        "Error: "
    )
    fix = "Correct the chart or its values. `helm template` on the same files shows the same."
    return Finding(Stage.INPUT, message, fix, field="addons", file=str(file), line=line)


def _place(release: Release, said: str) -> tuple[Path, int | None]:
    for pointer in sorted(
        re.findall(r"at '/([^']*)'", said), key=len, reverse=True
    ):  # the schema's objections
        for values in reversed(release.values):
            node: Node | None = values.root
            for key in filter(None, pointer.split("/")):
                node = at(node, key) or dict(enumerate(items_at(node))).get(
                    int(key) if key.isdecimal() else -1
                )
            if node:
                return values.path, node.start_mark.line + 1
    if found := re.search(r"failed to parse values-(\d+)(?:.* line (\d+))?", said):
        return release.values[int(found[1])].path, int(found[2]) if found[2] else None
    if found := re.search(rf"{re.escape(release.chart)}/((?:charts|templates)/[\w./-]*\w)(?::(\d+))?", said):
        return release.path / found[1], int(found[2]) if found[2] else None
    return release.path, None


def _helm(guest: Guest, release: Release, *, live: bool = True) -> list[str]:
    cluster = [f"--kubeconfig={ADMIN_CONF}", f"--kube-apiserver=https://{guest.address}:{API_PORT}"]
    return ["helm", f"--namespace={release.namespace}", *cluster * live]


async def _on_chart(guest: Guest, release: Release, words: list[str], *, live: bool) -> Completed:
    values = [f"--values=values-{index}" for index in range(len(release.values))]
    argv = [*_helm(guest, release, live=live), *words, *values, release.name, "./chart"]
    return await guest.remote.run(
        *(*_PRIVATE, _ENTER + _UNPACK, "sh", *argv),
        stdin=base64.b64encode(release.bundle).decode(),
        seconds=guest.pace.command + guest.pace.start * 2,  # a hook before, and one after
        check=False,
    )


def _secrets(release: Release) -> str:
    return f"/api/v1/namespaces/{release.namespace}/secrets"


async def _revisions(pilot: Guest, release: Release) -> list[Object]:
    """The metadata of Helm's records, oldest first."""
    path = f"{_secrets(release)}?labelSelector=owner%3Dhelm,name%3D{release.name}"
    found = await kubeadm.retried(pilot, partial(pilot.api.items, path)) if pilot.joined else []
    return sorted((each["metadata"] for each in found), key=lambda each: int(each["labels"]["version"]))
