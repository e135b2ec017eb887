"""Container hosts for rollouts, on the bridge that the Kubernetes tests use too."""

import os
import shutil
from contextlib import suppress

from omnia_guest.core import process, wait
from omnia_guest.core.documents import dump_yaml

from tests.cluster.nodes import Node

USER = "operator1"
REBOOTED = 133  # how systemd-nspawn says that its container asked for a reboot
# The kernel is the host's, so a file stands in for the command line that a boot loader would pass.
CMDLINE_UNIT = """\
[Unit]
Before=ssh.service
[Service]
Type=oneshot
ExecStart=mount --bind /etc/cmdline /proc/cmdline
"""


class Host(Node):
    """`files` maps a path to its text, or to its text and mode. `units` start at boot."""

    def __init__(self, network, name):
        super().__init__(network, name, 11 + len(network.nodes))
        network.nodes.append(self)
        self.files, self.units = {"etc/cmdline": "root=/dev/sda1 ro\n"}, []

    def create(self, tree):
        self.tree = tree
        shutil.rmtree(self.home, ignore_errors=True)
        for folder in ("files", "root", "containerd"):
            (self.home / folder).mkdir(parents=True)
        names = "".join(f"{each.address} {each.name}\n" for each in self.network.nodes)
        wanted = " ".join(f"{unit}.service" for unit in ["cmdline", *self.units])
        own = {
            "etc/hostname": f"{self.name}\n",
            "etc/hosts": f"127.0.0.1 localhost\n{names}",
            "etc/machine-id": f"{os.urandom(16).hex()}\n",
            "etc/passwd": f"{(tree / 'etc/passwd').read_text()}{USER}:*:1500:100::/var/tmp:/bin/sh\n",
            "etc/sudoers.d/operator": (f"{USER} ALL=(ALL) NOPASSWD:ALL\n", 0o440),
            "etc/ssh/site_keys": self.network.key.export_public_key().decode(),
            "etc/ssh/sshd_config.d/site.conf": "AuthorizedKeysFile /etc/ssh/site_keys\nUsePAM no\n",
            "etc/systemd/system/cmdline.service": CMDLINE_UNIT,
            "etc/systemd/system/multi-user.target.d/site.conf": f"[Unit]\nWants={wanted}\n",
        }
        for path, content in (own | self.installed() | self.files).items():
            text, mode = content if isinstance(content, tuple) else (content, 0o644)
            self._folder(os.path.dirname(path))  # noqa: PTH120
            (self.home / "files" / path).write_text(text)
            (self.home / "files" / path).chmod(mode)

    def installed(self):
        """What only a host with a disk keeps from boot to boot."""
        return {
            "etc/ssh/ssh_host_ed25519_key": (self._host_key.export_private_key().decode(), 0o600),
            "etc/cloud/cloud-init.disabled": "",
        }

    def _folder(self, path):
        """A folder of the upper layer hides the owner and mode of the tree's, so it copies them."""
        upper, lower = self.home / "files" / path, self.tree / path
        if not upper.exists():
            self._folder(os.path.dirname(path))  # noqa: PTH120
            upper.mkdir()
            if lower.exists():
                shutil.copymode(lower, upper)
                os.chown(upper, lower.stat().st_uid, lower.stat().st_gid)

    def start(self):
        self.create(self.network.tree)
        self.power_on()

    def wait_for_ssh(self):
        def up():
            assert self._nspawn.poll() is None, process.tail(self.home / "console.log")
            with suppress(IndexError):
                return not self.sh("systemctl is-active ssh", check=False).returncode

        assert wait.until(up, timeout=180, interval=0.5), process.tail(self.home / "console.log")

    def make_known(self):
        """As an operator does for a host whose key has changed."""
        known, key = self.network.known_hosts, self.out("cat /etc/ssh/ssh_host_ed25519_key.pub")
        others = [line for line in known.read_text().splitlines() if line.split()[0] != self.address]
        known.write_text("\n".join([*others, f"{self.address} {key}", ""]))

    def change_key(self):
        self.sh(
            "cd /etc/ssh; rm ssh_host_*; ssh-keygen -q -t ed25519 -N '' -f ssh_host_ed25519_key;"
            "systemctl kill --kill-whom=all ssh; systemctl restart ssh"
        )

    def out(self, script):
        return self.sh(script).stdout.strip()

    def install(self, package):
        self.sh("cat >/tmp/package.deb && dpkg -i /tmp/package.deb", input=package.read_bytes())

    def version(self, package):
        return self.out(f"dpkg-query -W -f '${{Version}}' {package}")

    @property
    def asked_for_reboot(self):
        return self._nspawn.poll() == REBOOTED


class Diskless(Host):
    """It boots as Omnia's compute nodes do: cloud-init makes a new host key, installs drivers, starts
    slurmd, and mounts /home last.

    What still differs: the drivers are a pause; the seed is a local folder, not a metadata service;
    the kernel and the root filesystem are the same whatever is assigned; /home is a tmpfs.
    """

    def __init__(self, network, name):
        super().__init__(network, name)
        self.drivers, self.last = "true", "true"  # shell commands
        self.fixed_key = False

    def installed(self):
        commands = [
            self.drivers,
            "systemctl start munge slurmd",
            "sleep 2; mount -t tmpfs home /home",
            self.last,
        ]
        modules = {"cloud_init_modules": ["ssh"], "cloud_config_modules": ["runcmd"]}
        modules |= {"cloud_final_modules": ["scripts_user"], "network": {"config": "disabled"}}
        user_data = {"runcmd": commands, "ssh_genkeytypes": ["ed25519"], "users": [], "disable_root": False}
        if self.fixed_key:
            private, public = self._host_key.export_private_key(), self._host_key.export_public_key()
            user_data["ssh_keys"] = {"ed25519_private": private.decode(), "ed25519_public": public.decode()}
        return {
            "etc/cloud/cloud.cfg.d/99-site.cfg": f"datasource_list: [NoCloud]\n{dump_yaml(modules)}",
            "var/lib/cloud/seed/nocloud/meta-data": f"instance-id: {self.name}\n",
            "var/lib/cloud/seed/nocloud/user-data": f"#cloud-config\n{dump_yaml(user_data)}",
        }

    def wait_for_cloud_init(self):
        self.wait_for_ssh()
        self.sh("cloud-init status --wait", check=False)
