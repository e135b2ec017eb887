"""The site file is the truth: one cluster of three, whose site changes. The tests run in order."""

import socket
import ssl
from contextlib import suppress

import pytest
from omnia_guest.core import wait

from tests.cluster.nodes import USER, Network, snapshot
from tests.cluster.site import VIP, blamed, built_tree
from tests.operations.client import Client
from tests.settings import oim as oims
from tests.settings.live import NOW, Changing, changed, command_line

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def lab():
    with Network(built_tree(), ntp=["old.example.org"]) as network:
        colleague = oims.new_key(network.folder / "colleague")
        network.key.write_public_key(f"{network.identity}.pub")
        lab = Changing(
            network,
            network.add("kcp1", "kcp2", "kcp3", loaded=True),
            ssh={"authorized_keys": [f"{network.identity}.pub", f"{colleague}.pub"]},
        )
        lab.keys["network"] = {"ntp": ["old.example.org"]}
        lab.oim, lab.colleague = oims.Oim(network), colleague
        lab.but().ok("configure", *NOW)
        yield lab


def names_the_api(lab, node, name):
    context = ssl.create_default_context(cadata=node.sh("cat /etc/kubernetes/pki/ca.crt").stdout)
    with lab.network.inside(), socket.create_connection((node.address, 6443), 30) as plain:
        with suppress(ssl.SSLCertVerificationError), context.wrap_socket(plain, server_hostname=name):
            return True
        return False


def pod_resolves(node, name):
    command = f"-n omnia-guest exec daemonset/probe -- /bin/busybox nslookup -type=a {name}."
    return node.kubectl(command, check=False)


def test_dns_time_keys_a_name_an_argument_and_the_oim_change_under_a_writing_client(lab, record_property):
    nodes, oim, successor = lab.nodes, lab.oim, oims.new_key(lab.network.folder / "successor")
    assert all(lab.logs_in(lab.colleague, node) for node in nodes)
    assert "Permission denied" in oim.logs_in(nodes[0].address)
    assert oims.ANSWER not in pod_resolves(nodes[0], oims.NAME)
    wanted = {
        "network": {"dns": [oim.address], "ntp": ["new.example.org"]},
        "ssh": {"authorized_keys": [f"{lab.network.identity}.pub", f"{successor}.pub"]},
        "cluster": {"api_names": ["api.example.org"], "extra_args": {"api_server": {"event-ttl": "2h"}}},
        "omnia": oim.settings,
    }
    before = snapshot(nodes)
    drift = lab.but(**wanted).fails(6, "status", *NOW).json["drift"]
    assert {(each["key"], each["changed"]) for each in drift if each["node"] == "kcp2"} == {
        (key, "site")
        for key in (
            *("network.dns", "network.ntp", "ssh.authorized_keys", "omnia.authorized_keys", "omnia.address"),
            *("cluster.api_names", "cluster.extra_args.api_server"),
        )
    }
    assert snapshot(nodes) == before

    with Client(lab.network, nodes[0]).polling() as client:
        report = lab.apply(**wanted)
        assert {
            each[1:] == (["old.example.org"], ["new.example.org"]) for each in changed(report, "network.ntp")
        } == {True}
        for node, (_, processes) in zip(nodes, before, strict=True):
            assert f"nameserver {oim.address}" in node.sh("cat /run/systemd/resolve/resolv.conf").stdout
            time = node.sh("systemd-analyze cat-config systemd/timesyncd.conf | grep ^NTP=").stdout.split()
            assert time[-2:] == ["NTP=", "NTP=new.example.org"]
            assert lab.logs_in(successor, node) and not lab.logs_in(lab.colleague, node)
            assert names_the_api(lab, node, "api.example.org") and not names_the_api(
                lab, node, "b.example.org"
            )
            assert "--event-ttl=2h" in command_line(node, "kube-apiserver")
            assert node.processes()["etcd"] == processes["etcd"]
        assert wait.until(lambda: oims.ANSWER in pod_resolves(nodes[0], oims.NAME), timeout=120)

        played = oim.play()
        assert played.returncode == 0, played.stdout + played.stderr
        assert "Permission denied" in oim.logs_in(origin=nodes[0])
        holder = lab.holder()
        assert oim.logs_in() == holder.name
        holder.sh("systemctl stop keepalived")
        others = {node.name for node in nodes} - {holder.name}
        assert wait.until(lambda: oim.logs_in() in others, timeout=120), oim.logs_in()
        holder.sh("systemctl start keepalived")

        lab.apply(omnia=None)
        assert all("Permission denied" in oim.logs_in(node.address) for node in nodes)
    record_property("client", client.summary())
    print(client.summary())
    assert client.acknowledged and not client.lost()


def test_a_bad_argument_is_undone_on_the_first_node_and_the_others_are_not_touched(lab):
    before = snapshot(lab.nodes)
    bad = {"extra_args": {"api_server": {"event-ttl": "2h", "no-such-flag": 1}}}
    ran = lab.but(cluster=bad).fails(6, "configure")
    (error,) = ran.errors
    assert "unknown flag: --no-such-flag" in error["message"] and "was undone" in error["message"]
    touched = [node for node, was in zip(lab.nodes, before, strict=True) if snapshot([node]) != [was]]
    assert [node.name for node in touched] == [error["node"]]
    assert "--event-ttl=2h" in command_line(touched[0], "kube-apiserver")
    assert lab.but().ok("status", *NOW)["drift"] == []


def test_status_names_what_was_changed_in_a_guest_and_configure_puts_it_back(lab):
    node, key = lab.nodes[1], lab.colleague.with_suffix(".pub").read_text()
    node.sh(f"cat >/home/{USER}/.ssh/authorized_keys2; hostname other", input=key)
    assert lab.logs_in(lab.colleague, node)
    ran = lab.but().fails(6, "status", *NOW)
    assert blamed(ran) == {("kcp2", "ssh.authorized_keys"), ("kcp2", "nodes.hostname")}
    assert {each["changed"] for each in ran.json["drift"]} == {"guest"}
    assert changed(lab.apply(), "nodes.hostname") == [("kcp2", "other", "kcp2")]
    assert not lab.logs_in(lab.colleague, node)


def test_what_a_running_guest_cannot_take_is_refused_with_its_line_before_any_change(lab):
    before = snapshot(lab.nodes)
    for key, change in {
        "ssh.authorized_keys": {"ssh": {"authorized_keys": [f"{lab.colleague}.pub"]}},
        "network.gateway": {"network": {"gateway": "10.77.1.1"}},
        "network.vlan": {"network": {"vlan": 107}},
        "network.nics": {"network": {"nics": {"data": {"nodes": {"kcp3": {"mac": "52:54:00:00:00:09"}}}}}},
        "cluster.pod_cidr": {"cluster": {"pod_cidr": "10.99.0.0/16"}},
    }.items():
        site = lab.but(**change)
        ran = site.fails(2, "configure")
        lines = site.path.read_text().splitlines()
        assert {error["field"] for error in ran.errors} == {key}
        assert lines[ran.errors[0]["line"] - 1].strip().startswith(key.partition(".")[2])
    assert snapshot(lab.nodes) == before
    assert VIP in lab.holder().sh("ip address").stdout
