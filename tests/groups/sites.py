"""A release that qualifies workers, and a site of container nodes that has some."""

import json

from omnia_guest.profiles.guest import MANIFEST_PATH

from tests.cluster.site import Site
from tests.evidence.making import Team
from tests.support import add_record, make_candidate

GROUP = "service_kube_node"
FLAG, NOW = ("--group", GROUP), ("--settle", 0)


def publish_for_workers(network, tree):
    team, manifest = Team(network.folder), json.loads((tree / MANIFEST_PATH[1:]).read_text())
    build = {key: manifest[key] for key in ("build_id", "kubernetes_version")}
    candidate = make_candidate(network.folder / "candidate", team.signers["build"], "1.0.0", **build)
    for more in ({}, {"group": GROUP}):
        add_record(candidate, team.signers["qualify"], **more)
    team.published(team.approved(candidate, *FLAG))


def site_of(network, /, workers=None, control_plane=None, **keys):
    workers = network.nodes[1:] if workers is None else workers
    listed = [{"hostname": each.name, "address": each.address, "mac": each.mac} for each in workers]
    vms = {"worker_nodes": listed, "vms": [each.name for each in workers]}
    return Site(network, control_plane or network.nodes[:1], trust="trust.yml", **vms, **keys)
