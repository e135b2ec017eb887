"""Take in a node from another release: check the skew, and have kubeadm use that node's own images."""

from functools import partial

from ruamel.yaml import YAML

from ...core.documents import dump_yaml
from ...core.findings import raise_on_errors
from .. import kubeadm
from ..guest import Guest
from ..kube import kubelet_version
from ..phases.decide import Plan
from ..render.kubeadm import with_gates
from ..run import Run
from . import skew, system_pods

KUBEADM_CONFIG = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config"


async def check_skew(run: Run, plan: Plan) -> None:
    members = [guest.manifest for guest in plan.settled(run.guests)]
    servers = {guest.manifest.kubernetes_version for guest in run.guests}
    findings = [*skew.of_joiners({each.hostname: each.manifest for each in plan.joiners}, members)]
    findings += skew.of_stated(run.site.workers.version, servers)
    # Only a version that is new to the cluster can put its present workers out of bounds.
    if arriving := servers - {manifest.kubernetes_version for manifest in members}:
        live = {
            kubelet_version(node): node["metadata"]["name"] async for node in system_pods.workers(plan.pilot)
        }
        for version in filter(None, live):
            findings += skew.of_workers(version.lstrip("v"), arriving, f"Workers such as {live[version]}")
    run.report.warnings += raise_on_errors(findings)


async def announce(run: Run, pilot: Guest, joiner: Guest) -> None:
    """`kubeadm join` takes its images' tags from the cluster, and the joiner has only its own disk's."""
    if not pilot.joined:
        return
    config = YAML(typ="safe").load(
        (await system_pods.read(pilot, KUBEADM_CONFIG))["data"]["ClusterConfiguration"]
    )
    before, manifest = dump_yaml(config), joiner.manifest
    config |= {
        "kubernetesVersion": f"v{manifest.kubernetes_version}",
        "imageRepository": manifest.image_repository,
    }
    for section, key in ((config["etcd"]["local"], "etcd"), (config["dns"], "coredns")):
        section["imageTag"] = manifest.images[key].rpartition(":")[2]
    if (after := dump_yaml(with_gates(config, manifest.kubernetes_version))) != before:
        patch = partial(pilot.api.patch, KUBEADM_CONFIG, {"data": {"ClusterConfiguration": after}})
        what = f"tell kubeadm the versions on its disk (Kubernetes {manifest.kubernetes_version})"
        await run.change(joiner, what, partial(kubeadm.retried, pilot, patch))
