"""Validation on three blank nodes: each fault is named on its node, and no node is changed."""

import json
from contextlib import contextmanager

import pytest

from tests.cluster.nodes import Network
from tests.cluster.site import VIP, Site, as_a_vm, blamed, paced, release_for, states

pytestmark = pytest.mark.cluster
MANIFEST = "/etc/omnia-guest/guest.json"


@pytest.fixture(scope="module")
def network(tree):
    with Network(tree) as network:
        network.add("kcp1", "kcp2", "kcp3")
        yield network


@pytest.fixture
def site(network):
    before = [node.fingerprint() for node in network.nodes]
    yield Site(network, network.nodes)
    assert [node.fingerprint() for node in network.nodes] == before


@contextmanager
def shadowed(node, path, text):
    """Show other content at `path` for a while."""
    node.sh(f"cat >/run/shadow && mount --bind /run/shadow {path}", input=text)
    try:
        yield
    finally:
        node.sh(f"umount {path}")


def test_good_nodes_pass_and_status_says_that_they_are_not_configured(site):
    report = site.ok("validate")
    assert states(report, "profile") == ["compatible"] * 3
    checks = {check["name"] for check in report["checks"] if check["node"] == "kcp2"}
    assert checks >= {"os", "arch", "firmware", "machine", "disk_controller", "nic_models", "cpu_flags"}
    assert checks >= {"datasource", "guest_agent", "build_id", "swap", "clock", "ports", "cloud_init"}
    ran = site.fails(6, "status")
    assert states(ran.json, "configuration") == ["unconfigured"] * 3
    assert states(ran.json, "application") == ["unknown"] * 3


def test_a_dry_run_lists_the_changes(site):
    changes = site.ok("configure", "--dry-run")["changes"]
    assert {"node": "kcp1", "change": "make the cluster's keys"} in changes
    assert [each["node"] for each in changes if each["change"] == "join etcd"] == ["kcp2", "kcp3"]


def test_as_they_really_are_containers_do_not_fit_the_profile(site):
    ran = site.fails(4, "configure", amend=None)
    assert blamed(ran) >= {
        (node.name, field) for node in site.nodes for field in ("datasource", "cloud_init")
    }
    assert {error["owner"] for error in ran.errors} == {"virtualization-owner"}


def test_one_silent_node_stops_all_and_the_others_are_still_judged(site):
    site.nodes[0].sh("systemctl stop ssh")
    try:
        with shadowed(site.nodes[2], MANIFEST, "{}"):
            ran = site.fails(5, "configure")
    finally:
        site.nodes[0].sh("systemctl start ssh")
    assert blamed(ran) == {("kcp1", "ssh"), ("kcp3", "build_id")}
    assert states(ran.json, "profile") == ["unknown", "compatible", "incompatible"]


def test_a_guest_must_be_from_one_of_the_sites_releases(site, network, tmp_path):
    manifest = json.loads((network.tree / MANIFEST[1:]).read_text()) | {"build_id": "c" * 64}
    (tmp_path / MANIFEST[1:]).parent.mkdir(parents=True)
    (tmp_path / MANIFEST[1:]).write_text(json.dumps(manifest))
    first = (network.folder / "dist/latest").resolve()
    with shadowed(site.nodes[1], MANIFEST, json.dumps(manifest)):
        assert blamed(site.fails(4, "configure")) == {("kcp2", "build_id")}
        (tmp_path / "keys").symlink_to(network.folder / "keys")
        second, _ = release_for(tmp_path, tmp_path, "1.0.1")
        report = Site(network, site.nodes, "both", release=[str(first), str(second)]).ok("validate")
    assert states(report, "build_id")[1] == "c" * 64


@pytest.mark.parametrize(
    ("path", "field"), [("/etc/machine-id", "machine_id"), ("/etc/ssh/ssh_host_ed25519_key.pub", "host_key")]
)
def test_clones_are_refused(site, path, field):
    with shadowed(site.nodes[2], path, site.nodes[0].sh(f"cat {path}").stdout):
        assert blamed(site.fails(4, "configure")) == {("kcp1", field), ("kcp3", field)}


def test_swap_that_would_come_back_at_boot_is_refused(site):
    with shadowed(site.nodes[1], "/etc/fstab", "/swap-of-the-test none swap sw 0 0\n"):
        assert blamed(site.fails(4, "configure")) == {("kcp2", "swap")}


def test_a_clock_that_is_behind_is_refused(site):
    def behind(node, readings):  # containers share the host's clock
        offset = readings.clock_offset - (90 if node.hostname == "kcp2" else 0)
        return as_a_vm(node, readings).model_copy(update={"clock_offset": offset})

    assert blamed(site.fails(4, "configure", amend=behind)) == {("kcp2", "clock")}


def test_cloud_init_is_waited_for_and_its_errors_are_quoted(site):
    def with_its_own_cloud_init(node, readings):
        supplied = as_a_vm(node, readings)
        host = supplied.host.model_copy(update={"cloud_init": readings.host.cloud_init})
        return supplied.model_copy(update={"host": host}) if node.hostname == "kcp1" else supplied

    status = {"v1": {"datasource": "DataSourceNoCloud [seed=/dev/sr0]", "init": {"errors": ["no such user"]}}}
    node, options = site.nodes[0], {"amend": with_its_own_cloud_init, "tuning": paced(start=1)}
    node.sh("mkdir -p /run/cloud-init; cat >/run/cloud-init/status.json", input=json.dumps(status))
    try:
        assert "has not finished" in site.fails(4, "configure", **options).errors[0]["message"]
        node.sh("touch /run/cloud-init/result.json")
        assert "no such user" in site.fails(4, "configure", **options).errors[0]["message"]
    finally:
        node.sh("rm -r /run/cloud-init")


def test_an_address_on_another_nic_is_refused(site, network):
    nodes = [{"hostname": node.name, "address": node.address, "mac": node.mac} for node in site.nodes]
    nodes[1]["mac"] = "52:54:00:77:01:01"
    ran = Site(network, site.nodes, "swapped", nodes=nodes).fails(4, "configure")
    assert blamed(ran) == {("kcp2", "address")}


def test_a_blocked_port_is_named(site):
    rule = "table ip test { chain in { type filter hook input priority 0; tcp dport 2380 drop; }; }\n"
    site.nodes[2].sh("nft -f -", input=rule)
    try:
        ran = site.fails(5, "configure", tuning=paced(probe=2))
    finally:
        site.nodes[2].sh("nft delete table ip test")
    (error,) = ran.errors
    assert (error["node"], error["cause"], error["owner"]) == (
        "kcp3",
        "guest-firewall",
        "cluster-administrator",
    )
    assert [(each["node"], each["message"]) for each in error["consequences"]] == [
        (name, "It cannot reach kcp3 port 2380.") for name in ("kcp1", "kcp2")
    ]


def test_a_vip_that_another_machine_holds_is_refused(site, network):
    site.nodes[2].sh(f"ip address add {VIP}/32 dev eth0")
    try:
        among, beside = site.fails(2, "configure"), Site(network, site.nodes[:1], "one").fails(2, "configure")
    finally:
        site.nodes[2].sh(f"ip address delete {VIP}/32 dev eth0")
    assert "kcp3" in among.errors[0]["message"] and site.nodes[2].mac in beside.errors[0]["message"]


def test_kubernetes_state_of_unknown_origin_is_left_alone(site):
    node = site.nodes[1]
    node.sh("mkdir -p /etc/kubernetes/pki && touch /etc/kubernetes/pki/ca.crt")
    try:
        before = node.fingerprint()
        ran = site.fails(6, "configure", "--replace", "kcp2")
        assert node.fingerprint() == before
    finally:
        node.sh("rm -r /etc/kubernetes/pki")
    assert blamed(ran) == {("kcp2", "ownership")}
    assert states(ran.json, "configuration") == ["unconfigured", "foreign", "unconfigured"]


def test_replace_never_starts_a_cluster(site):
    assert blamed(site.fails(6, "configure", "--replace", "kcp1")) == {(None, "cluster")}
    assert blamed(site.fails(2, "configure", "--replace", "kcp9")) == {(None, "replace")}
