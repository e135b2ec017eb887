"""Container hosts for rollouts, on the bridge that the Kubernetes tests use too."""

import os
import shutil
from contextlib import suppress

from omnia_guest.core import process, wait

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
            "etc/ssh/ssh_host_ed25519_key": (self._host_key.export_private_key().decode(), 0o600),
            "etc/systemd/system/cmdline.service": CMDLINE_UNIT,
            "etc/systemd/system/multi-user.target.d/site.conf": f"[Unit]\nWants={wanted}\n",
        }
        for path, content in (own | self.files).items():
            text, mode = content if isinstance(content, tuple) else (content, 0o644)
            self._folder(os.path.dirname(path))  # noqa: PTH120
            (self.home / "files" / path).write_text(text)
            (self.home / "files" / path).chmod(mode)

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

    def out(self, script):
        return self.sh(script).stdout.strip()

    def install(self, package):
        self.sh("cat >/tmp/package.deb && dpkg -i /tmp/package.deb", input=package.read_bytes())

    def version(self, package):
        return self.out(f"dpkg-query -W -f '${{Version}}' {package}")

    @property
    def asked_for_reboot(self):
        return self._nspawn.poll() == REBOOTED
