from ipaddress import IPv4Address
from types import SimpleNamespace

import pytest
from omnia_guest.configure.checks import requirements, validate
from omnia_guest.configure.guests.observed import Address, CloudInit, Host, Readings
from omnia_guest.inventory.site import Node

from tests.configure.readings import GOOD_HARDWARE

NODE = Node(hostname="kcp1", address="127.0.0.11", mac="52:54:00:00:00:01")
NIC = Address(interface="eth0", mac=NODE.mac, mtu=1500, address="127.0.0.11", prefix=24)


def readings(name="kcp1", offset=0.0, error=0.01, hardware=GOOD_HARDWARE, **changes):
    values = {"hostname": name, "machine_id": name, "boot_id": name, "host_keys": [name], "manifest": None}
    values |= {"swap": [], "nameservers": [], "addresses": [NIC], "cloud_init": CloudInit(state="done")}
    return Readings(host=Host(**values | changes), hardware=hardware, clock_offset=offset, clock_error=error)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"swap": ["/dev/vdb"]}, ["swap"]),
        ({"cloud_init": CloudInit(state="absent")}, ["cloud_init"]),
        ({"hardware": GOOD_HARDWARE.model_copy(update={"root_bytes": 3 << 30})}, ["root_size"]),
        ({"addresses": [NIC.model_copy(update={"address": "127.0.0.12"})]}, ["address"]),
        ({"addresses": [NIC.model_copy(update={"prefix": 28})]}, ["subnet"]),
    ],
)
def test_each_need_of_a_node_can_fail(changes, expected):
    checks = requirements.of_one(NODE, readings(**changes), IPv4Address("127.0.0.100"))
    assert [check.name for check in checks if not check.passed] == expected


@pytest.mark.parametrize(
    ("offsets", "error", "expected"),
    [
        ([0, 1, -1], 0.01, []),
        ([0, 0, -3], 0.01, ["kcp2"]),
        ([0, 0, -3], 1, []),  # a slow link is no proof of a wrong clock
        ([60, 60, 60], 0.01, []),
        ([-400], 0.01, ["kcp0"]),
    ],
)
def test_clocks_are_judged_against_each_other_and_against_ours(offsets, error, expected):
    group = {f"kcp{n}": readings(f"kcp{n}", offset, error) for n, offset in enumerate(offsets)}
    assert [check.node for check in requirements.of_group(group, 2) if not check.passed] == expected


def test_workers_that_outnumber_the_control_plane_do_not_set_the_time():
    def guests(**offsets):
        return [SimpleNamespace(hostname=name, readings=readings(name, at)) for name, at in offsets.items()]

    servers, workers = guests(kcp1=0), guests(kw1=-60, kw2=-60, kw3=1)
    run = SimpleNamespace(
        guests=workers,
        control_plane=SimpleNamespace(guests=servers),
        cluster_guests=[*workers, *servers],
        pace=SimpleNamespace(clock_skew=2),
        report=SimpleNamespace(nodes={"kw1", "kw2", "kw3"}),
    )
    assert [check.node for check in validate.compare_guests(run) if not check.passed] == ["kw1", "kw2"]
