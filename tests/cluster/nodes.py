"""Container nodes: the built root filesystem under systemd-nspawn, on a bridge with no route out.

They run the disk's own sshd, containerd, kubeadm, etcd and keepalived at native speed. Mounts and
links exist only in private namespaces. After a `kill -9` of the tests, a node's own systemd may live on.
"""

import ctypes
import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import asyncssh
from omnia_guest.configure.phases.prepare import LOAD_IMAGES
from omnia_guest.core import files, paths, process, wait
from omnia_guest.core.findings import Stage
from omnia_guest.profiles.guest import MANIFEST_PATH

from . import cgroups

USER = "omnia"
CLONE_NEWNET = 0x40000000
# They would wait for hardware that is not there, or set the host's clock.
MASKED = ("systemd-networkd-wait-online.service", "chrony.service", "systemd-timesyncd.service",
          "systemd-modules-load.service")  # fmt: skip
# As cloud-init writes them.
SEEDED_LINK = "etc/systemd/network/10-cloud-init-admin0.network"
SEEDED_TIME = "etc/systemd/timesyncd.conf.d/cloud-init.conf"
BOOT = """\
#!/bin/sh
mount --make-rshared /
for hierarchy in /sys/fs/cgroup/*/; do mount -o remount,bind,rw "$hierarchy" 2>/dev/null; done
# The kubelet insists on these values, and the real ones are the host's.
for setting in kernel/panic=10 kernel/panic_on_oops=1 vm/overcommit_memory=1; do
    file=/run/sysctl-$(basename "${setting%=*}")
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done
"""
BOOT_UNIT = """\
[Unit]
Before=containerd.service kubelet.service ssh.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/usr/local/sbin/container-node
"""
# `volatile` skips fsync, so that a busy disk cannot cost etcd its leader.
START = """\
set -e
home=$1 tree=$2 network=$3
shift 3
IFS='
'
for group; do echo $$ >"$group/cgroup.procs"; done
mount -t tmpfs tmpfs /run
mount -t overlay overlay -o "volatile,lowerdir=$tree,upperdir=$home/files,workdir=$home/work" "$home/root"
exec systemd-nspawn --quiet --boot --directory="$home/root" --machine="${home##*/}" \\
    --register=no --keep-unit --capability=all \\
    --drop-capability=CAP_SYS_TIME,CAP_SYS_MODULE --network-namespace-path="$network" \\
    --resolv-conf=off --timezone=off --link-journal=no --console=read-only \\
    --bind=/dev/null:/dev/kmsg --bind="$home/containerd:/var/lib/containerd" $SHARED
"""
NSPAWN_ENVIRONMENT = {"SYSTEMD_SECCOMP": "0", "SYSTEMD_NSPAWN_API_VFS_WRITABLE": "network"}


def run(*argv, **options):
    return process.run(argv, stage=Stage.PROVIDER, timeout=options.pop("timeout", 300), **options)


def _namespace(stack):
    """A new network namespace, held by a process that ends with `stack`."""
    argv = [*process.TIED, "unshare", "--net", "sh", "-c", "ip link set lo up; echo; exec sleep infinity"]
    holder = stack.enter_context(process.spawn(argv, stage=Stage.PROVIDER, stdout=subprocess.PIPE))
    holder.stdout.readline()
    return f"/proc/{holder.pid}/ns/net"


def _ip(namespace, *commands):
    run("nsenter", f"--net={namespace}", "ip", "-batch", "-", input="\n".join(commands) + "\n")


def _enter(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns")


class Network:
    """A bridge, the administrator's key, and the nodes on it. This host is `.1`."""

    subnet = "10.77.0"

    def __init__(self, tree, dns=(), ntp=()):
        self.tree, self.dns, self.ntp = tree, dns, ntp  # the last two are what each seed says
        self.nodes = []

    def __enter__(self):
        with ExitStack() as stack:
            self.folder = Path(tempfile.mkdtemp(prefix="omnia-nodes-", dir="/var/tmp"))
            stack.callback(shutil.rmtree, self.folder)
            self.namespace = _namespace(stack)
            _ip(self.namespace, "link add br0 address 52:54:00:77:00:01 type bridge",
                f"address add {self.subnet}.1/24 dev br0", "link set br0 up")  # fmt: skip
            self.key = asyncssh.generate_private_key("ssh-ed25519")
            self.identity = self.folder / "id_ed25519"
            self.identity.touch(0o600)
            self.key.write_private_key(self.identity)
            self.known_hosts = self.folder / "known_hosts"
            stack.callback(lambda: [node.power_off() for node in self.nodes])
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @contextmanager
    def inside(self):
        """Put this thread, and what it starts, on the bridge."""
        with Path("/proc/thread-self/ns/net").open() as home, Path(self.namespace).open() as there:
            _enter(there)
            try:
                yield
            finally:
                _enter(home)

    def add(self, *names, tree=None, loaded=False):
        """Create and boot nodes, as their owner would. `loaded` spares each the unpacking of its images."""
        added = [Node(self, name, 11 + len(self.nodes) + index) for index, name in enumerate(names)]
        self.nodes += added
        for node in added:
            node.loaded = loaded
            node.create(tree or self.tree)
            node.power_on()
        for node in added:
            node.wait_for_ssh()
        return added


class Node:
    def __init__(self, network, name, number):
        self.network = network
        self.name = name
        self.address = f"{network.subnet}.{number}"
        self.mac = f"52:54:00:77:00:{number:02x}"
        self.home = network.folder / name
        self._port = f"port{number}"
        self._host_key = asyncssh.generate_private_key("ssh-ed25519")
        self._running = ExitStack()
        self._nspawn = None
        self.loaded = False
        self.shared = []  # folders of this host that the node may read
        with network.known_hosts.open("a") as known:
            known.write(f"{self.address} {self._host_key.export_public_key().decode()}")

    def create(self, tree):
        """A fresh disk, with what cloud-init would take from the node's seed."""
        self.tree = tree
        shutil.rmtree(self.home, ignore_errors=True)
        for folder in ("files", "root", "containerd"):
            (self.home / folder).mkdir(parents=True)
        if self.loaded:
            _share(_loaded_store(tree), self.home / "containerd")

        def stock(path):
            return (tree / path).read_text()

        link = f"[Match]\nMACAddress={self.mac}\nName=eth0\n\n[Network]\nAddress={self.address}/24\n"
        for path, text, mode in [
            ("etc/hostname", f"{self.name}\n", 0o644),
            ("etc/hosts", f"127.0.0.1 localhost\n127.0.1.1 {self.name}\n", 0o644),
            ("etc/machine-id", f"{os.urandom(16).hex()}\n", 0o444),
            ("etc/fstab", "", 0o644),
            ("etc/cloud/cloud-init.disabled", "", 0o644),
            ("etc/passwd", f"{stock('etc/passwd')}{USER}:*:1500:100::/home/{USER}:/bin/bash\n", 0o644),
            ("etc/sudoers.d/90-seed", f"{USER} ALL=(ALL) NOPASSWD:ALL\n", 0o440),
            (f"home/{USER}/.ssh/authorized_keys", self.network.key.export_public_key().decode(), 0o644),
            (SEEDED_LINK, link + "".join(f"DNS={each}\n" for each in self.network.dns), 0o644),
            (SEEDED_TIME, f"[Time]\nNTP={' '.join(self.network.ntp)}\n", 0o644),
            ("etc/ssh/ssh_host_ed25519_key", self._host_key.export_private_key().decode(), 0o600),
            ("etc/ssh/ssh_host_ed25519_key.pub", self._host_key.export_public_key().decode(), 0o644),
            ("etc/containerd/config.toml", _containerd(stock("etc/containerd/config.toml")), 0o644),
            ("usr/local/sbin/container-node", BOOT, 0o755),
            ("etc/systemd/system/container-node.service", BOOT_UNIT, 0o644),
        ]:
            file = self.home / "files" / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
            file.chmod(mode)
        units = self.home / "files/etc/systemd/system"
        (units / "multi-user.target.wants").mkdir()
        (units / "multi-user.target.wants/container-node.service").symlink_to("../container-node.service")
        for unit in MASKED:
            (units / unit).symlink_to("/dev/null")

    def power_on(self):
        shutil.rmtree(self.home / "work", ignore_errors=True)
        (self.home / "work").mkdir()
        stack = self._running
        namespace = _namespace(stack)
        peer = f"peer name eth0 address {self.mac} netns {namespace.split('/')[2]}"
        _ip(self.network.namespace, f"link add {self._port} type veth {peer}",
            f"link set {self._port} master br0 up")  # fmt: skip
        stack.callback(_ip, self.network.namespace, f"link delete {self._port}")
        _ip(namespace, f"address add {self.address}/24 dev eth0", "link set eth0 up")
        groups = stack.enter_context(cgroups.children(self.name))
        start = ["unshare", "--mount", "sh", "-c", START, "sh", self.home, self.tree, namespace, *groups]
        env = NSPAWN_ENVIRONMENT | {"SHARED": "\n".join(f"--bind-ro={each}" for each in self.shared)}
        self._nspawn = stack.enter_context(
            process.spawn(
                [*process.TIED, *start], stage=Stage.PROVIDER, env=env, log=self.home / "console.log"
            )
        )

    def power_off(self):
        """Pull the plug."""
        if self._nspawn and self._nspawn.poll() is None:
            with suppress(OSError, IndexError):
                os.kill(self._init(), signal.SIGKILL)
                self._nspawn.wait(60)
        self._running.close()

    def recreate(self, tree=None):
        """What an owner does to replace a VM: a new disk, and the same seed."""
        self.power_off()
        self.create(tree or self.tree)
        self.power_on()
        self.wait_for_ssh()

    def wait_for_ssh(self):
        def up():
            assert self._nspawn.poll() is None, process.tail(self.home / "console.log")
            with suppress(IndexError):
                return (
                    self.sh(
                        "systemctl is-active ssh && systemctl is-active containerd", check=False
                    ).returncode
                    == 0
                )

        assert wait.until(up, timeout=120, interval=0.3), process.tail(self.home / "console.log")

    def link(self, up):
        _ip(self.network.namespace, f"link set {self._port} {'up' if up else 'down'}")

    def _init(self):
        pid = self._nspawn.pid
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0])

    def sh(self, script, **options):
        """Run a script as root, as if at the console: no network is involved."""
        enter = ["nsenter", "--target", str(self._init()), "--all", "--root", "--wd"]
        variables = ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root"]
        return run(*enter, "env", "-i", *variables, "sh", "-c", script, **options)

    def fingerprint(self):
        """Each file that the node wrote, with its time, but for logs and the data of running services."""
        busy = ("var/log/", "var/lib/etcd/", "var/lib/kubelet/", "var/lib/systemd/", "var/lib/cni/", "root/")
        busy += ("var/lib/wtmpdb/", "var/lib/lastlog/", "tmp/", "var/tmp/")
        found = {}
        for folder, _, names in os.walk(written := self.home / "files"):
            for path in (Path(folder, name) for name in names):
                if not (name := str(path.relative_to(written))).startswith(busy):
                    found[name] = path.lstat().st_mtime_ns
        return found

    def processes(self):
        """The ids of its long-running programs, by name: a restart changes one."""
        names = "kubelet|containerd|keepalived|etcd|kube-apiserver|kube-controller|kube-scheduler"
        listed = self.sh(f"grep -sxE '{names}' /proc/[0-9]*/comm", check=False).stdout
        found = {}
        for path, _, name in (line.partition(":") for line in listed.splitlines()):
            pid = int(path.split("/")[2])
            found[name] = min(pid, found.get(name, pid))  # keepalived forks for each check
        return found

    def kubectl(self, arguments, **options):
        server = f"--server https://{self.address}:6443 --request-timeout 20s"
        return self.sh(
            f"kubectl --kubeconfig /etc/kubernetes/admin.conf {server} {arguments}", **options
        ).stdout

    def etcdctl(self, arguments, **options):
        pki = "/etc/kubernetes/pki/etcd"
        trust = f"--cacert {pki}/ca.crt --cert {pki}/peer.crt --key {pki}/peer.key"
        return self.sh(f"etcdctl --endpoints https://127.0.0.1:2379 {trust} {arguments}", **options).stdout


def snapshot(nodes):
    return [(node.fingerprint(), node.processes()) for node in nodes]


def power_cut(nodes):
    for node in nodes:
        node.power_off()
    for node in nodes:
        node.power_on()
    for node in nodes:
        node.wait_for_ssh()


def _loaded_store(tree):
    """containerd's folder once a node has loaded the bundled images. It is kept in the cache for a day."""
    store = paths.cache_dir() / "test-images" / files.sha256(tree / MANIFEST_PATH[1:])[:32]
    with files.lock(store.parent / ".lock", stage=Stage.PROVIDER, timeout=600):
        for old in store.parent.glob("[0-9a-f]*"):
            if old != store and old.stat().st_ctime < time.time() - 86400:
                shutil.rmtree(old)
        if not store.exists():
            with Network(tree) as network, files.staged(store) as folder:
                (donor,) = network.add("donor")
                donor.sh(f"{LOAD_IMAGES} && systemctl stop containerd")
                _share(donor.home / "containerd", folder)
    return store


def _share(store, to):
    """Layers never change, so links will do. The databases do change."""
    links = ["--link"] if store.stat().st_dev == to.stat().st_dev else []
    run("cp", "--archive", *links, f"{store}/.", to)
    for database in store.glob("*/*.db"):
        run("cp", "--remove-destination", database, to / database.relative_to(store))


def _containerd(config):
    """A container can neither use systemd's cgroup driver nor lower an OOM score."""
    cri = '[plugins."io.containerd.grpc.v1.cri"]\n'
    assert cri in config and "SystemdCgroup = true" in config
    config = config.replace("SystemdCgroup = true", "SystemdCgroup = false")
    return config.replace(cri, f"{cri}restrict_oom_score_adj = true\n")
