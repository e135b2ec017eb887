"""What only a booted guest shows: bonds and VLANs, what outlasts a reboot, and rescue seeds."""

import socket
import subprocess
from contextlib import ExitStack

import pytest
from omnia_guest.core import process
from omnia_guest.core.findings import Stage
from omnia_guest.inventory import networkd
from omnia_guest.inventory.load import load_site
from omnia_guest.seed import configdrive
from omnia_guest.seed.nodes import write_seeds
from omnia_guest.seed.rescue import write_rescue_seeds

from tests.seed.vm import Vm, disk, ip, port, switch, vlan

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600), pytest.mark.usefixtures("own_network")]
ADMIN, MEMBER, STORAGE = (f"52:54:00:00:02:{last}" for last in (11, 21, 31))
SITE = f"""
ssh: {{identity: KEY}}
cluster: {{vip: 192.0.2.10}}
nodes: [{{hostname: kcp1, address: 192.0.2.11, mac: "{ADMIN}"}}]
network:
  prefix: 24
  gateway: 192.0.2.1
  dns: 192.0.2.53
  ntp: 192.0.2.1
"""
WIDE = f"""\
  mtu: 9000
  search: [a.example, b.example]
  routes: [{{to: 172.16.1.0/24, via: 192.0.2.2}}, {{to: 172.16.2.0/24, via: 198.51.100.2}}]
  nics:
    storage: {{mtu: 4000, nodes: {{kcp1: {{mac: "{STORAGE}", address: 198.51.100.11}}}}}}
    rider: {{vlan: 30, mtu: 2000, nodes: {{kcp1: {{address: 203.0.113.11}}}}}}
"""
BONDED = f'  vlan: 20\n  bond: {{macs: {{kcp1: ["{MEMBER}"]}}}}\n'
WHO = "hostname; cat /etc/machine-id /var/lib/cloud/data/instance-id /etc/ssh/ssh_host_ed25519_key.pub ~/data"
FILES = "sudo sh -c 'sha256sum /etc/systemd/network/* /etc/systemd/*.conf.d/* /etc/sudoers.d/*'"
# As `configure` leaves a node whose hostname and routes it has changed.
CHANGE = """sudo sh -ec '
echo "preserve_hostname: true" >/etc/cloud/cloud.cfg.d/90-omnia-guest.cfg
hostnamectl hostname renamed
for file in /etc/systemd/network/*admin*.network; do
    grep -q ^Address "$file" || continue
    printf "[Route]\\nDestination=172.16.9.0/24\\nGateway=192.0.2.9\\n" >>"$file"
done' && echo kept >~/data"""


def sites(folder, network):
    """The same site with its first key, and with one made after that was lost."""
    for key in ("lost", "new"):
        subprocess.run(
            ["ssh-keygen", "-qN", "", "-t", "ed25519", "-C", f"{key}'s $(key)", "-f", folder / key],
            check=True,
        )
        (folder / "site.yml").write_text(SITE.replace("KEY", key) + network)
        yield load_site(folder / "site.yml").site


def assert_clean_boot(vm, seeded=True):
    assert vm.run("systemctl --failed --no-legend") == ""
    if seeded:
        status = vm.json("sudo cloud-init status --format json || true")
        assert (status["status"], status["errors"], status["recoverable_errors"]) == ("done", [], {})


def assert_network(vm, admin):
    links = vm.json("ip -json -4 address")
    found = {
        each["addr_info"][0]["local"]: (each["ifname"], each["mtu"]) for each in links if each["addr_info"]
    }
    assert found["192.0.2.11"] == (admin, 9000)
    assert (found["198.51.100.11"][1], found["203.0.113.11"], len(found)) == (4000, ("vlan30", 2000), 4)
    routes = {each["dst"]: (each.get("gateway"), each["dev"]) for each in vm.json("ip -json route")}
    assert [routes[to] for to in ("default", "172.16.1.0/24", "172.16.2.0/24")] == [
        ("192.0.2.1", admin),
        ("192.0.2.2", admin),
        ("198.51.100.2", found["198.51.100.11"][0]),
    ]
    resolver = vm.run("grep ^[a-z] /run/systemd/resolve/resolv.conf").splitlines()
    assert resolver == ["nameserver 192.0.2.53", "search a.example b.example"]
    for address in ("198.51.100.11", "203.0.113.11"):
        with socket.create_connection((address, 22), timeout=30) as connection:
            assert connection.recv(4) == b"SSH-"
    with socket.socket(type=socket.SOCK_DGRAM) as listener:  # one whole frame of the full size
        listener.setsockopt(socket.IPPROTO_IP, 25, 1)  # IP_RECVFRAGSIZE
        listener.bind(("192.0.2.1", 9000))
        listener.settimeout(30)
        vm.run("dd if=/dev/zero bs=8972 count=1 >/dev/udp/192.0.2.1/9000")
        data, fragments, *_ = listener.recvmsg(9000, 64)
        assert (len(data), fragments) == (8972, [])


@pytest.mark.parametrize(("format", "bonded"), [("nocloud", True), ("configdrive", False)])
def test_a_seeds_network_is_there_at_every_boot(tmp_path, format, bonded):
    site, _ = sites(tmp_path, WIDE + BONDED * bonded)
    lan, storage = switch("lan", None if bonded else "192.0.2.1/24"), switch("storage", "198.51.100.1/24")
    # The admin NIC is not the first, so that nothing can rest on the name eth0.
    ports = [port("tap0", storage, STORAGE), port("tap1", lan, ADMIN), *[port("tap2", lan, MEMBER)] * bonded]
    vm, seed = Vm(disk(), tmp_path / "vm", site, ports), write_seeds(site, format).isos["kcp1"]
    wanted = networkd.links(site.network, site.nodes[0])
    wanted |= networkd.resolver(site.network.dns, site.network.search)
    with ExitStack() as stack:
        stack.enter_context(vlan(lan, 30, "203.0.113.1/24"))
        if bonded:
            stack.enter_context(vlan(lan, 20, "192.0.2.1/24"))
        for attached in (seed, None, seed)[: 3 if bonded else 2]:  # the next test goes back to a config drive
            with vm.booted(attached):
                assert_clean_boot(vm, seeded=bool(attached))
                assert_network(vm, "vlan20" if bonded else "admin0")
                paths = vm.run(f"ls /etc/systemd/network/*.net* {networkd.RESOLVER}").split()
                assert vm.ssh(f"cat {' '.join(paths)}").stdout == "".join(wanted[path] for path in paths)
                assert sorted(paths) == sorted(wanted)
                assert "imeout" not in vm.run("sudo journalctl -b -u systemd-networkd-wait-online")
                if bonded:
                    assert_the_bond_fails_over(vm)
    print("seconds to a login:", vm.seconds_to_login)


def assert_the_bond_fails_over(vm):
    assert len(vm.run("cat /sys/class/net/bond0/bonding/slaves").split()) == 2
    active = "cat /sys/class/net/bond0/bonding/active_slave"
    first = vm.run(active)
    tap = "tap1" if first == "admin0" else "tap2"
    vm.run(f"sudo ip link set {first} down")
    ip(f"link set {tap} down")
    assert vm.run(active) not in ("", first)
    ip(f"link set {tap} up")


@pytest.mark.parametrize(
    ("format", "network"), [("nocloud", ""), ("configdrive", "  mtu: 1400\n")], ids=["nocloud", "configdrive"]
)
def test_a_rescue_seed_lets_a_key_in_once_and_changes_nothing_else(tmp_path, format, network):
    lost, new = sites(tmp_path, network)
    vm = Vm(disk(), tmp_path / "vm", lost, [port("tap0", switch("lan", "192.0.2.1/24"), ADMIN)])
    usual = write_seeds(lost, format).isos["kcp1"]
    with vm.booted(usual):
        vm.run(CHANGE)
        before = vm.run(f"{WHO}; {FILES}")

    def assert_unchanged():
        assert_clean_boot(vm)
        assert vm.run(f"{WHO}; {FILES}") == before
        assert "via 192.0.2.9 dev admin0" in vm.run("ip route show 172.16.9.0/24")

    def only(site):
        vm.run("cat >~/.ssh/authorized_keys", input=site.ssh.identity.with_suffix(".pub").read_text().strip())
        vm.site = site

    rescue, vm.site = write_rescue_seeds(new, format).isos["kcp1"], new
    with vm.booted(rescue):
        assert_unchanged()
        only(lost if format == "nocloud" else new)
    if format == "nocloud":  # the same script does this in both formats, and a boot takes minutes
        with vm.booted(rescue):
            assert "Permission denied" in vm.ssh("true", new).stderr
        vm.site = new
        with vm.booted(write_rescue_seeds(new, format).isos["kcp1"]):
            only(new)
    with vm.booted(usual):
        assert_unchanged()
        assert "Permission denied" in vm.ssh("true", lost).stderr
    print("seconds to a login:", vm.seconds_to_login)


def test_a_node_whose_drive_the_platform_made_gets_its_network_and_can_be_rescued(tmp_path):
    """Its instance id is the platform's, and cloud-init asks for DHCP before it reads the user data."""
    lost, new = sites(tmp_path, "  mtu: 1400\n")
    vm = Vm(disk(), tmp_path / "vm", lost, [port("tap0", switch("lan", "192.0.2.1/24"), ADMIN)])
    made = write_seeds(lost, "configdrive")
    bare = configdrive.user_data_only(made.isos["kcp1"].read_bytes())
    assert made.user_data["kcp1"].read_bytes() in bare
    (drive := tmp_path / "bare.iso").write_bytes(bare)
    same = "hostname; cat /etc/machine-id /sys/class/net/admin0/mtu"
    dhcp = ["dnsmasq", "-d", "-C/dev/null", "-p0", "-ilan", "-9", "-F192.0.2.11,192.0.2.11"]
    with process.spawn(dhcp, stage=Stage.PROVIDER, log=tmp_path / "dhcp.log"), vm.booted(drive):
        assert_clean_boot(vm)
        before = vm.run(same)
        assert before.split()[::2] == ["kcp1", "1400"]
    vm.site = new
    for attached in (write_rescue_seeds(new, "configdrive").isos["kcp1"], drive):
        with vm.booted(attached):
            assert_clean_boot(vm)
            assert vm.run(same) == before
    print("seconds to a login:", vm.seconds_to_login)
