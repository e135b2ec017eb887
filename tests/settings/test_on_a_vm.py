"""What only a VM shows: the share, the time servers, a VLAN, and boots with and without the seed."""

import json
import socket
from functools import partial
from unittest import mock

import pytest
from omnia_guest.configure.guests import run as run_module
from omnia_guest.configure.guests.adjustments import PATIENT
from omnia_guest.core import wait
from omnia_guest.core.documents import dump_yaml
from omnia_guest.inventory.load import load_site
from omnia_guest.profiles.guest import MANIFEST_PATH
from omnia_guest.seed.nodes import write_seeds

from tests.cluster.site import story
from tests.seed.vm import Vm, disk, port, switch, vlan
from tests.settings import nfs
from tests.settings.oim import new_key
from tests.support import make_release, run_cli

pytestmark = [pytest.mark.slow, pytest.mark.timeout(7200)]
HOST, MAC = "192.0.2.1", "52:54:00:00:02:11"
SHARE = "/opt/omnia/k8s_mount"


@pytest.fixture
def server(tmp_path):
    return nfs.Server(tmp_path / "nfs", HOST)


def test_settings_reach_a_vm_and_outlast_its_boots_and_a_dead_nfs_server(server, own_network, tmp_path):
    path, colleague = tmp_path / "site.yml", new_key(tmp_path / "colleague")
    content = {
        "ssh": {"identity": str(new_key(tmp_path / "key")), "config": "/dev/null"},
        "network": {"prefix": 24, "gateway": HOST, "dns": "192.0.2.53", "ntp": "192.0.2.54"},
        "cluster": {"vip": "192.0.2.10"},
        "nodes": [{"hostname": "kcp1", "address": "192.0.2.11", "mac": MAC}],
    }
    content["ssh"]["authorized_keys"] = ["key.pub", "colleague.pub"]

    def guest(*arguments):
        path.write_text(dump_yaml(content))
        with mock.patch.object(run_module, "Options", partial(run_module.Options, tuning=PATIENT)):
            ran = run_cli("guest", *arguments, "--site", path, "--allow-development", "--json", "--settle", 0)
        assert ran.code == 0, story(ran)
        return ran.json

    def holds_the_settings():
        assert vm.run("hostname; cat /sys/class/net/admin0/mtu").split() == ["renamed", "1400"]
        resolver = vm.run("grep ^[a-z] /run/systemd/resolve/resolv.conf").splitlines()
        assert resolver == ["nameserver 192.0.2.55", "search example.org"]
        assert vm.run("timedatectl show-timesync --value -p SystemNTPServers") == HOST
        assert "via 203.0.113.2 dev vlan30" in vm.run("ip route show 172.16.1.0/24")
        socket.create_connection(("203.0.113.11", 22), timeout=30).close()
        assert colleague.name not in vm.run("cat .ssh/authorized_keys")
        assert guest("status", "--wait", 1500)["drift"] == []

    def mounted():
        return SHARE in vm.run("cat /proc/mounts")

    path.write_text(dump_yaml(content))
    site, lan = load_site(path).site, switch("lan", f"{HOST}/24")
    seed = write_seeds(site).isos["kcp1"]
    vm = Vm(disk(), tmp_path / "vm", site, [port("tap0", lan, MAC)], vcpus=2, memory_mib=4096)
    with vlan(lan, 30, "203.0.113.1/24"), socket.socket(type=socket.SOCK_DGRAM) as clock:
        clock.bind((HOST, 123))
        with vm.booted(seed):
            manifest = json.loads(vm.run(f"cat {MANIFEST_PATH}"))
            made = make_release(
                tmp_path, **{key: manifest[key] for key in ("build_id", "kubernetes_version")}
            )
            content["release"], content["key"] = map(str, made)
            assert not [
                each for each in guest("configure")["changes"] if "settings" in each
            ]  # the seed's agree

            content["nodes"][0]["hostname"], content["omnia"] = "renamed", {"share": f"{HOST}:/k8s"}
            content["ssh"]["authorized_keys"].pop()
            content["network"] |= {"dns": "192.0.2.55", "search": "example.org", "ntp": HOST, "mtu": 1400}
            content["network"]["nics"] = {
                "data": {"vlan": 30, "nodes": {"renamed": {"address": "203.0.113.11"}}}
            }
            content["network"]["routes"] = [{"to": "172.16.1.0/24", "via": "203.0.113.2"}]
            with server.serving():
                guest("configure")
                assert wait.until(mounted, timeout=300, interval=5)
                vm.run(f"echo written | sudo tee {SHARE}/note")
                assert (server.export / "note").read_text() == "written\n"
            clock.settimeout(300)
            assert clock.recvfrom(100)[1][0] == "192.0.2.11"
            vm.run("sudo systemctl restart containerd kubelet")  # beside a mount whose server is dead
            holds_the_settings()
            assert guest("configure")["changes"] == []
            vm.run(
                f"sudo sync -f /; sudo umount -cil {SHARE}"
            )  # or the last `sync` would wait for that server
        for attached in (seed, None):
            with vm.booted(attached):
                holds_the_settings()
                assert not mounted()
                if not attached:
                    with server.serving():
                        assert wait.until(mounted, timeout=300, interval=5)
                        assert vm.run(f"sudo cat {SHARE}/note; sudo umount {SHARE}") == "written"
    print("seconds to a login:", vm.seconds_to_login)
