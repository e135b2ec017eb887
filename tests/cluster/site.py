"""A site on container nodes: a signed release that vouches for their tree, and the commands to run on it."""

import json
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

from omnia_guest.configure.guests import run as run_module
from omnia_guest.configure.guests.adjustments import Tuning
from omnia_guest.configure.guests.observed import CloudInit
from omnia_guest.configure.ssh.remote import Pace
from omnia_guest.core.documents import dump_yaml
from omnia_guest.profiles.guest import MANIFEST_PATH

from tests.configure.readings import GOOD_HARDWARE
from tests.support import make_release, run_cli

VIP = "10.77.0.100"
# What Kubernetes needs in order to run inside a container.
CONTAINERS_ONLY = Tuning(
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
# And so that a busy test machine costs no component its lease, and no step its deadline.
_LEASES = {"leader-elect-lease-duration": "30s", "leader-elect-renew-deadline": "25s"}
IN_CONTAINERS = replace(
    CONTAINERS_ONLY,
    pace=Pace(poll=0.5, lease=40, request=20, probe=4, start=400, ready=400, recheck=60, vip_check=2),
    arguments={
        "etcd": {"heartbeat-interval": "300", "election-timeout": "3000"},
        "kube-apiserver": {"etcd-healthcheck-timeout": "15s", "etcd-readycheck-timeout": "15s"},
        "kube-controller-manager": _LEASES,
        "kube-scheduler": _LEASES,
    },
    environment={"GOGC": "400"},
)


def as_a_vm(_node, readings):
    """Containers have no firmware, cloud-init or swap of their own, so those facts are supplied."""
    cloud_init = CloudInit(state="done", datasource="DataSourceNoCloud [seed=/dev/sr0]")
    hosts_own = {line.split()[0] for line in Path("/proc/swaps").read_text().splitlines()}
    swap = [name for name in readings.host.swap if name not in hosts_own]
    host = readings.host.model_copy(update={"cloud_init": cloud_init, "swap": swap})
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

    def __init__(self, network, nodes, /, name="site", **keys):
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
        if "trust" in keys:
            del content["key"]
        self.path.write_text(dump_yaml(content))

    def run(self, *arguments, amend=as_a_vm, tuning=IN_CONTAINERS, as_json=True):
        """The real command line, with the two library options that no flag sets."""
        flags = ["--site", self.path, "--allow-development", *(["--json"] if as_json else [])]
        options = partial(run_module.Options, amend=amend, tuning=tuning)
        with self.network.inside(), mock.patch.object(run_module, "Options", options):
            return run_cli("guest", *arguments, *flags)

    def ok(self, *arguments, **options):
        ran = self.run(*arguments, **options)
        assert ran.code == 0, story(ran)
        return ran.json

    def fails(self, code, *arguments, **options):
        ran = self.run(*arguments, **options)
        assert ran.code == code, story(ran)
        return ran


def story(ran):
    return f"exit {ran.code}\n{ran.err}\n{json.dumps(ran.errors, indent=1)}"


def blamed(ran):
    return {(error["node"], error["field"]) for error in ran.errors}


def states(report, aspect):
    return [node[aspect] for node in report["nodes"]]


def paced(**seconds):
    return replace(IN_CONTAINERS, pace=replace(IN_CONTAINERS.pace, **seconds))
