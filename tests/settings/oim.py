"""A container that stands in for the OIM: real Ansible and OpenSSH, and a name server.

It is the guests' Debian and not Omnia's RHEL container, and its playbook is ours, after Omnia's.
"""

import shutil
from importlib import import_module
from importlib.metadata import distribution
from pathlib import Path

import asyncssh

from tests.cluster.site import VIP

CALLS = Path(__file__).parents[1] / "operations/omnia_calls.yml"
NAME, ANSWER = "head.omnia.example", "10.77.0.99"
SSH = "ssh -i /root/oim -o IdentitiesOnly=yes -o BatchMode=yes -o StrictHostKeyChecking=yes"


def new_key(path):
    key = asyncssh.generate_private_key("ssh-ed25519", comment=path.name)
    path.touch(0o600)
    key.write_private_key(path)
    key.write_public_key(f"{path}.pub")
    return path


class Oim:
    def __init__(self, network):
        (self.node,) = network.add("oim")
        self.network, self.address = network, self.node.address
        self.key = new_key(network.folder / "oim_key")
        self.settings = {"authorized_keys": f"{self.key}.pub", "address": self.address}
        self.node.sh(f"""set -e; systemctl stop containerd; echo {ANSWER} {NAME} >>/etc/hosts
            printf '[Resolve]\\nDNSStubListenerExtra={self.address}\\n' >/etc/systemd/resolved.conf.d/oim.conf
            systemctl restart systemd-resolved""")

    def logs_in(self, to=VIP, origin=None):
        """The host's name if root gets in, else ssh's complaint."""
        node = self._with_keys(origin or self.node)
        done = node.sh(f"{SSH} -o ConnectTimeout=20 root@{to} hostname", check=False)
        return done.stdout.strip() or done.stderr

    def play(self):
        # Pure Python, so the tests' own copy runs on the container's interpreter.
        library = self.node.home / "containerd/library"
        for name in ("ansible", "resolvelib", "packaging"):
            source = Path(import_module(name).__file__).parent
            shutil.copytree(source, library / name, dirs_exist_ok=True)
        info = distribution("ansible-core")._path
        shutil.copytree(info, library / info.name, dirs_exist_ok=True)
        variables = "LC_ALL=C.UTF-8 PYTHONPATH=/var/lib/containerd/library ANSIBLE_HOST_KEY_CHECKING=true"
        command = f"python3 -m ansible playbook -i {VIP}, --private-key /root/oim /root/calls.yml"
        script = f"cat >/root/calls.yml; {variables} {command} </dev/null"
        return self._with_keys(self.node).sh(script, input=CALLS.read_text(), check=False, timeout=900)

    def _with_keys(self, node):
        node.sh("umask 077; cat >/root/oim", input=self.key.read_text())
        node.sh(
            "mkdir -p /root/.ssh; cat >/root/.ssh/known_hosts", input=self.network.known_hosts.read_text()
        )
        return node
