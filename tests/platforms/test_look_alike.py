import socket

from omnia_guest.core import wait
from omnia_guest.profiles import platforms
from omnia_guest.qualify.lab import site
from omnia_guest.qualify.lab.plan import Plan
from omnia_guest.qualify.libvirt import network
from omnia_guest.qualify.scenarios import suites
from omnia_guest.qualify.scenarios.hardware import Hardware

from tests.seed.test_configdrive import opened

AHV = suites.look_alike_scenario(platforms.load("nutanix-ahv"))
ROUTER, DNS, HOSTNAME = 3, 6, 12  # DHCP options


def test_the_labs_usual_guest_is_the_one_advised_for_libvirt():
    assert suites.look_alike_hardware(platforms.load("libvirt")) == Hardware()


def test_the_full_suite_imitates_each_other_platform_and_counts_none():
    imitations = [each for each in suites.suite("full") if each.look_alike]
    assert {each.look_alike for each in imitations} == set(platforms.names()) - {"libvirt"}
    assert not any(each.covers for each in imitations)


def test_ahv_gets_its_own_profile_dhcp_and_a_drive_without_metadata(tmp_path):
    places = dict.fromkeys(["folder", "workdir", "candidate", "disk"], tmp_path)
    plan = Plan(name="lab", provider="libvirt", accelerator="tcg", scenarios=[AHV], **places)
    made = site.write(tmp_path / "site", plan, AHV, network.describe("lab0", 0, AHV))
    (guest,) = site.guests(made, plan, AHV)
    label, found = opened(guest.seed.read_bytes())
    assert (made.profile, made.network.dhcp) == ("portable-x86-64-configdrive", True)
    assert (label, list(found)) == ("config-2", ["user_data"])


def test_dhcp_offers_the_node_its_address_and_hostname_and_no_way_out(own_network, tmp_path):
    with (
        network.bridged(0, AHV) as segment,
        network.dhcp_served(segment, tmp_path / "dhcp.txt"),
        socket.socket(type=socket.SOCK_DGRAM) as client,
    ):
        client.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, segment.name.encode())
        client.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        client.bind(("", 68))
        client.settimeout(60)
        (node,) = segment.nodes
        for mac in ("52:54:00:00:00:99", node.mac):
            client.sendto(discover(mac), ("255.255.255.255", 67))
        offer = client.recv(2048)
        assert wait.until(lambda: "00:99 no address" in (tmp_path / "dhcp.txt").read_text(), timeout=60)
    options, rest = {}, offer[240:]
    while rest[0] != 255:
        options[rest[0]], rest = rest[2 : 2 + rest[1]], rest[2 + rest[1] :]
    assert (offer[16:20], options[HOSTNAME]) == (node.address.packed, b"kcp1")
    assert not {ROUTER, DNS} & options.keys()


def discover(mac):
    """A DHCPDISCOVER of RFC 2131, which asks for its reply by broadcast."""
    head = (
        bytes([1, 1, 6, 0])
        + b"test"
        + bytes([0, 0, 128, 0])
        + bytes(16)
        + bytes.fromhex(mac.replace(":", ""))
    )
    return head.ljust(236, b"\0") + bytes([99, 130, 83, 99, 53, 1, 1, 55, 3, ROUTER, DNS, HOSTNAME, 255])
