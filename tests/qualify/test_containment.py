"""Two real labs, on a "host" that is a namespace of the test's own. No packet leaves those namespaces."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.qualify.real import entering, kept_lab, namespace

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="wires up test hosts")
PYTHON = [sys.executable, "-SIc"]
LISTEN = [
    *PYTHON,
    "import socket, time; s = socket.create_server(('', 7)); print(flush=True); time.sleep(3600)",
]
KNOCK = [*PYTHON, "import socket, sys; socket.create_connection((sys.argv[1], 7), float(sys.argv[2]))"]
BRIDGE, HOST, OUTSIDE = "198.18.0.1", "198.19.0.1", "198.19.0.2"


def sh(inside, script):
    subprocess.run([*inside, "sh", "-ec", script], check=True)


def reaches(inside, address, seconds=60):
    said = subprocess.run([*inside, *KNOCK, address, str(seconds)], capture_output=True, text=True).stderr
    assert not said or "unreachable" in said or "No route" in said or "timed out" in said, said
    return not said


def listener(stack):
    process, inside = stack.enter_context(namespace(*LISTEN))
    process.stdout.readline()
    return process.pid, inside


def wired(stack, to, far_end, address, gateway):
    """A listening test host with a default route, on a cable whose far end is set up as given."""
    pid, inside = listener(stack)
    sh(to, f"ip link add cable up type veth peer name eth0 netns {pid}; {far_end}")
    sh(
        inside,
        f"ip address add {address}/24 dev eth0; ip link set eth0 up; ip route add default via {gateway}",
    )
    return inside


def test_a_labs_guests_reach_neither_another_lab_nor_the_host_nor_beyond(blank, tmp_path):
    with ExitStack() as stack:
        _, host = listener(stack)
        outside = wired(stack, host, f"ip address add {HOST}/24 dev cable", OUTSIDE, HOST)
        sh(host, "echo 1 >/proc/sys/net/ipv4/ip_forward")  # this namespace's own; the worst case
        sides = []
        for number, address in enumerate(["198.18.0.101", "198.18.0.102"]):
            candidate = shutil.copytree(blank, tmp_path / f"candidate-{number}")
            _, lab, _ = stack.enter_context(kept_lab(candidate, tmp_path, within=host))
            inside = entering(lab.first_process())
            # It stands where a guest does: on the scenario's bridge.
            sides.append(
                (inside, wired(stack, inside, "ip link set cable master lab0", address, BRIDGE), address)
            )

        assert reaches(host, OUTSIDE) and reaches(outside, HOST)
        for (lab, guest, own), (_, _, other) in (sides, sides[::-1]):
            assert reaches(lab, own)
            assert not any(reaches(guest, address, 1) for address in (other, HOST, OUTSIDE))
            assert not reaches(lab, OUTSIDE, 1)
            assert not reaches(host, own, 1)
