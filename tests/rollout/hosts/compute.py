"""A Slurm cluster in three SUs. SU1 holds the controller too, and SU2 a diskless node."""

import threading
from contextlib import ExitStack, contextmanager

from omnia_guest.core import files, wait

from tests.rollout import openchami
from tests.rollout.hosts import packages
from tests.rollout.hosts.host import Diskless, Host

DISK, DISKLESS = "slurm_node_x86_64", "fg_gpu_rhel_10_0_x86_64"
CHECK_SECONDS = 10
NODES = ["n1", "n2", "n3", "n4", "n5"]
OLD, NEW = dict.fromkeys(NODES, "1.0"), dict.fromkeys(NODES, "2.0")
UPGRADE = "compute upgrade --update update.yml"
LAYOUT = {
    "ctl": ("slurm_control_node_x86_64", "SU1"),
    "n5": (DISK, "SU10"),
    "n1": (DISK, "SU1"),
    "n2": (DISK, "SU1"),
    "n3": (DISK, "SU2"),
    "n4": (DISKLESS, "SU2"),
}
SLURM_CONF = """\
ClusterName=test
SlurmctldHost=ctl
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldLogFile=/var/log/slurm/slurmctld.log
SlurmdLogFile=/var/log/slurm/slurmd.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=2,requeue_delay=1
MessageTimeout=60
NodeName=n[1-5] CPUs=4
PartitionName=batch Nodes=n[1-5] Default=YES
PartitionName=gpu Nodes=n4
"""


class Cluster:
    def __init__(self, site, stand_in):
        self.site, self.openchami = site, stand_in
        self.hosts = {name: (Diskless if name == "n4" else Host)(site.network, name) for name in LAYOUT}
        self.controller, self.diskless = self.hosts["ctl"], self.hosts["n4"]
        self.on_disk = [self.hosts[name] for name, (group, _) in LAYOUT.items() if group == DISK]
        self.agents = {version: packages.agent(site.folder, version) for version in ("1.0", "2.0")}
        self.hangs = False  # whether the diskless node needs a power cycle to boot

    def boot_files(self, image):
        urls = {}
        for part in ("kernel", "initrd", "image"):
            self.openchami.files.setdefault(f"/{image}/{part}", f"{part} of {image}".encode())
            urls[part] = f"{self.openchami.url}/{image}/{part}"
        return urls

    def provision(self):
        kernel, initrd, image = self.boot_files("old").values()
        for group in (DISK, DISKLESS):
            macs = [self.hosts[name].mac for name in LAYOUT if LAYOUT[name][0] == group]
            params = f"ro root=live:{image} console=ttyS0"
            self.openchami.provision(group, macs, {"kernel": kernel, "initrd": initrd, "params": params})

    def manifest(self):
        return {
            "name": "winter",
            "source": "1.0",
            "target": "2.0",
            "groups": {
                DISK: {
                    "update": {"packages": [self.agents["2.0"]]},
                    "rollback": {"packages": [self.agents["1.0"]]},
                    "restart": ["agent"],
                },
                DISKLESS: {
                    "update": {"boot": self.boot_files("new")},
                    "rollback": {"boot": self.boot_files("old")},
                },
            },
        }

    def only(self, *groups, **settings):
        manifest = self.manifest()
        self.site.sign(manifest | {"groups": {group: manifest["groups"][group] for group in groups}})
        self.configure(**settings)

    def configure(self, layout=LAYOUT, **compute):
        rows = [
            f"{group},{unit},{name},{self.hosts[name].mac},{self.hosts[name].address}\n"
            for name, (group, unit) in layout.items()
        ]
        files.write(
            self.site.folder / "mapping.csv",
            "FUNCTIONAL_GROUP_NAME,GROUP_NAME,HOSTNAME,ADMIN_MAC,ADMIN_IP\n" + "".join(rows),
        )
        files.write(self.site.folder / "token", f"{self.openchami.token}\n")
        health = {
            "services": ["munge", "slurmd"],
            "mounts": ["/run"],
            "secrets": ["/etc/munge/munge.key"],
            "certificates": [{"file": "/etc/site/server.crt", "ca": "/etc/site/ca.crt"}],
            "connect": ["ctl:6817"],
            "groups": {DISKLESS: {"mounts": ["/home"]}},
            "checks": ["test '{{ 7 * 7 }}' != 49"],
        }
        own = {
            "mapping": "mapping.csv",
            "check_seconds": CHECK_SECONDS,
            "slurm": {"test_job": "! command -v agent || agent job", "test_seconds": 90},
            "compute": health | {"reboot_seconds": 180} | compute,
            "openchami": {
                "url": self.openchami.url,
                "ca": "ca.crt",
                "token_file": "token",
                "token_command": self.openchami.token_command,
            },
        }
        self.site.write("rollout.yml", self.site.base | own)

    def start(self):
        shared = self.site.trust | {
            "etc/slurm/slurm.conf": SLURM_CONF,
            "etc/slurm/cgroup.conf": "CgroupPlugin=disabled\n",
        }
        for host in self.hosts.values():
            host.files |= shared
            host.units = ["munge", "slurmctld" if host is self.controller else "slurmd"]
            if host is not self.diskless:
                host.start()
        # Containers share the host's uptime, so slurmd has to be told that it has rebooted.
        self.diskless.files["etc/default/slurmd"] = "SLURMD_OPTIONS=-b\n"
        self.diskless.units = []

    def wait_for_ssh(self):
        for host in self.hosts.values():
            host.wait_for_ssh()

    def reset(self):
        gateway, node = self.openchami, self.diskless
        gateway.api, self.hangs = "bss", False
        gateway.token_lasts, gateway.restarts_every, gateway.coming, gateway.met = 11, 29, [], []
        gateway.configurations.clear()
        self.provision()
        node.drivers, node.last, node.fixed_key = "true", "true", False
        if "/old/" not in node.files["etc/cmdline"]:
            self.power_cycle()
        node.wait_for_cloud_init()
        node.make_known()
        node.drivers = f"sleep {CHECK_SECONDS + 5}"
        for host in self.on_disk:
            host.sh("rm -f /etc/agent-*-fails /usr/local/sbin/dpkg")
            host.install(self.site.folder / self.agents["1.0"]["file"])
            host.sh("systemctl restart agent")

        def idle():
            self.controller.sh("scontrol update nodename=n[1-5] state=resume", check=False)
            return set(self.controller.sh("sinfo -hNo %T", check=False).stdout.split()) == {"idle"}

        assert wait.until(idle, timeout=180, interval=1), self.controller.out(
            "sinfo -R; tail /var/log/slurm/*"
        )

    def power_cycle(self):
        (button := self.site.folder / "power-button").touch()
        assert wait.until(lambda: not button.exists(), timeout=120)
        self.diskless.wait_for_cloud_init()

    def firmware(self, booted, done):
        """Boot the diskless node from its assignment, each time it asks to."""
        button = self.site.folder / "power-button"
        while not done.wait(0.2):
            if not booted.is_set() or button.exists() or (self.diskless.asked_for_reboot and not self.hangs):
                self.diskless.power_off()
                self.diskless.files["etc/cmdline"] = self.openchami.boots(self.diskless.mac)["params"] + "\n"
                self.diskless.start()
                button.unlink(missing_ok=True)
                booted.set()
        self.diskless.power_off()  # systemd-nspawn dies with this thread, and would leave the node up

    def drained(self):
        lines = self.controller.out("sinfo -hN -t drain -o '%N|%E'").splitlines()
        return dict(line.split("|", 1) for line in lines)

    def versions(self):
        found = {host.name: host.version("agent") for host in self.on_disk}
        return found | {"n4": "2.0" if "/new/image" in self.diskless.out("cat /proc/cmdline") else "1.0"}


@contextmanager
def cluster(site):
    with ExitStack() as stack:
        with site.network.inside():
            made = Cluster(site, stack.enter_context(openchami.StandIn().serving(site.here, site.folder)))
        made.provision()
        made.start()
        booted, done = threading.Event(), threading.Event()
        firmware = threading.Thread(target=made.firmware, args=(booted, done), daemon=True)
        firmware.start()
        stack.callback(firmware.join, 120)
        stack.callback(done.set)
        assert booted.wait(120)
        made.wait_for_ssh()
        yield made
