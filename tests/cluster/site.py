"""A site on container nodes: a signed release that vouches for their tree, and the commands to run on it."""

import json
import os
from functools import partial
from pathlib import Path
from unittest import mock

from omnia_guest.configure import run as run_module
from omnia_guest.configure.observed import CloudInit
from omnia_guest.configure.tuning import Tuning
from omnia_guest.core.documents import dump_yaml
from omnia_guest.profiles.guest import MANIFEST_PATH

from tests.configure.readings import GOOD_HARDWARE
from tests.support import make_release, run_cli

VIP = "10.77.0.100"
# What Kubernetes needs in order to run inside a container.
IN_CONTAINERS = Tuning(
    ignored_preflight=("SystemVerification",),
    kubelet={
        "cgroupDriver": "cgroupfs",
        "featureGates": {"KubeletInUserNamespace": True},
        # The disk is the host's, and how full that is must not evict pods or images.
        "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%", "nodefs.inodesFree": "0%"},
        "imageGCHighThresholdPercent": 100,
        "failSwapOn": False,
    },
    kube_proxy={"conntrack": {"maxPerCore": 0}},
)


def as_a_vm(_node, readings):
    """Containers have no firmware, cloud-init or swap of their own, so those facts are supplied."""
    cloud_init = CloudInit(state="done", datasource="DataSourceNoCloud [seed=/dev/sr0]")
    host = readings.host.model_copy(update={"cloud_init": cloud_init, "swap": []})
    hardware = GOOD_HARDWARE.model_copy(update={"os_release": readings.hardware.os_release})
    return readings.model_copy(update={"host": host, "hardware": hardware})


def built_tree():
    """The root filesystem that the disk is made from; built now, unless the cache has it."""
    if chosen := os.environ.get("OMNIA_GUEST_TEST_ROOTFS"):
        return Path(chosen).resolve()
    from omnia_guest.builder.candidate import rootfs

    return rootfs()


def release_for(tree, folder, version="1.0.0"):
    manifest = json.loads((tree / MANIFEST_PATH.lstrip("/")).read_text())
    build = {key: manifest[key] for key in ("build_id", "kubernetes_version")}
    return make_release(folder, version, **build)


class Site:
    """`site.yml` for some nodes of a network. Keyword arguments become its keys."""

    def __init__(self, network, nodes, name="site", **keys):
        self.network, self.nodes = network, list(nodes)
        self.path = network.folder / f"{name}.yml"
        self.state = network.folder / f"{name}-state"
        release, key = network.folder / "dist/latest", network.folder / "keys/release.pub"
        if not release.exists():
            release_for(network.tree, network.folder)
        ssh = {
            "identity": str(network.identity),
            "known_hosts": str(network.known_hosts),
            "config": os.devnull,
        }
        content = {
            "release": str(release),
            "key": str(key),
            "state": str(self.state),
            "nodes": [{"hostname": node.name, "address": node.address, "mac": node.mac} for node in nodes],
            **keys,
            "ssh": ssh | keys.get("ssh", {}),
            "cluster": {"vip": VIP} | keys.get("cluster", {}),
        }
        self.path.write_text(dump_yaml(content))

    def run(self, *arguments, amend=as_a_vm, tuning=IN_CONTAINERS, as_json=True):
        """The real command line, with the two library options that no flag sets."""
        flags = ["--site", self.path, "--allow-development", *(["--json"] if as_json else [])]
        options = partial(run_module.Options, amend=amend, tuning=tuning)
        with self.network.inside(), mock.patch.object(run_module, "Options", options):
            return run_cli("guest", *arguments, *flags)

    def ok(self, *arguments, **options):
        ran = self.run(*arguments, **options)
        assert ran.code == 0, f"{ran.err}\n{json.dumps(ran.errors, indent=1)}"
        return ran.json
