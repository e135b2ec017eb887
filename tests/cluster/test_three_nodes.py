"""One cluster of three, and all that can be shown on it. Each test but the last leaves it healthy."""

import json
import os
import re
import signal
import ssl
import tarfile
import threading
import time
import urllib.request
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import mock

import pytest
from omnia_guest.configure.guests import kube
from omnia_guest.core import wait
from prometheus_client.parser import text_string_to_metric_families

from tests.causes import of_clusters, of_hosts
from tests.causes.stage import BRISK, holders, play
from tests.cluster import faults, hardened
from tests.cluster.nodes import Network, power_cut, snapshot
from tests.cluster.site import VIP, Site, blamed, paced, states

pytestmark = pytest.mark.cluster
NOW = ("--settle", 0)
# kubeadm would advertise the address of the NIC that has the default route.
SECOND_NIC = """\
set -e
ip link add eth1 type veth peer name eth2
ip link set eth1 up && ip link set eth2 up
ip address add 10.78.0.5/24 dev eth1 && ip route add default via 10.78.0.1
"""


@pytest.fixture(scope="module")
def site(tree):
    with Network(tree) as network:
        site = Site(network, network.add("kcp1", "kcp2", "kcp3", loaded=True))
        for node in site.nodes[:2]:
            node.sh(SECOND_NIC)
        site.foreseen = site.ok("configure", "--dry-run")["changes"]
        with faults.overheard(network.folder / "requests.jsonl"):
            site.first_run = site.ok("configure", "--settle", 3)
        yield site


def requests(site):
    return [json.loads(line) for line in (site.network.folder / "requests.jsonl").read_text().splitlines()]


def secrets_of(site):
    """The real ones: each join token, and a line of each key and kubeconfig."""
    sent = "".join(each["arguments"].get("text", "") for each in requests(site))
    tokens = re.findall(r'"token": "\w{6}\.(\w{16})"', sent)
    script = """cd /etc/kubernetes; find pki -name '*.key' -exec sed -sn 3p {} +
        sed -n 's/.*client-key-data: //p' *.conf | cut -c100-160
        sed -n 's/.*"secret": "\\(.*\\)"/\\1/p' pki/encryption.yaml"""
    keys = [line for node in site.nodes for line in node.sh(script).stdout.split()]
    assert len(tokens) >= 3 and len(keys) > 30
    return [*tokens, *keys, site.network.identity.read_text().splitlines()[3]]


def leaks(site, text):
    return [secret for secret in secrets_of(site) if secret in text]


def vip_answers(site):
    authority = site.nodes[1].sh("cat /etc/kubernetes/pki/ca.crt").stdout
    https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cadata=authority))
    opener = urllib.request.build_opener(https, urllib.request.ProxyHandler({}))
    try:
        with site.network.inside(), opener.open(f"https://{VIP}:6443/readyz", timeout=2):
            return True
    except OSError:
        return False


def test_three_nodes_become_ready_by_the_changes_that_the_dry_run_listed(site):
    report = site.first_run
    assert sorted(map(str, report["changes"])) == sorted(map(str, site.foreseen))
    assert states(report, "application") == ["ready"] * 3
    assert sum(states(report, "holds_vip")) == 1
    assert {check["name"] for check in report["checks"]} >= {
        *("membership", "etcd_members", "etcd_leader", "vip_owner", "pod_traffic", "service_dns", "settled")
    }
    for end in states(report, "certificates_expire"):
        assert 363 <= (datetime.fromisoformat(end) - datetime.now(UTC)).days <= 365


def test_a_second_run_changes_nothing(site):
    before = snapshot(site.nodes)
    assert site.ok("configure", "--wait", 180, *NOW)["changes"] == []
    assert snapshot(site.nodes) == before


def test_addresses_are_explicit_joins_are_pinned_and_secrets_are_encrypted(site):
    first, _, third = site.nodes
    addresses = [node.address for node in site.nodes]
    assert first.kubectl("get nodes -o jsonpath={..addresses[0].address}").split() == addresses
    assert (
        sorted(first.kubectl("get endpointslice kubernetes -o jsonpath={..addresses[0]}").split())
        == addresses
    )

    pin = "openssl x509 -pubkey -noout </etc/kubernetes/pki/ca.crt | openssl pkey -pubin -outform der"
    digest = first.sh(f"{pin} | sha256sum").stdout.split()[0]
    texts = [each["arguments"].get("text", "") for each in requests(site)]
    joins = [text for text in texts if "JoinConfiguration" in text]
    assert joins and all(f"sha256:{digest}" in text and "unsafeSkip" not in text for text in joins)
    assert "bootstrap-token" not in first.kubectl("get secrets -A")

    first.kubectl("create secret generic vault --from-literal=word=plain-as-day")
    stored = third.etcdctl("get /registry/secrets/default/vault")
    assert "k8s:enc:secretbox" in stored and "plain-as-day" not in stored
    assert third.kubectl("get secret vault -o jsonpath={.data.word}") == "cGxhaW4tYXMtZGF5"
    for node in site.nodes:
        node.sh("test -e /etc/kubernetes/.cluster_initialized && test ! -e /run/omnia-guest/kubeadm.yaml")


def test_a_new_cluster_is_hardened_and_the_workers_kubelets_are_not(site):
    hardened.passes(site)
    for node in site.nodes:
        assert hardened.behaviour(node) == hardened.ON
    shared = site.nodes[0].kubectl("-n kube-system get configmap kubelet-config -o yaml")
    assert "cgroupDriver" in shared and not re.search("tlsCipherSuites|podPidsLimit|seccompDefault", shared)


def test_the_audit_log_says_who_touched_a_secret_and_holds_none(site):
    first = site.nodes[0]
    for kind in ("secret generic", "configmap"):
        first.kubectl(f"create {kind} audited --from-literal=word=never-logged")
    first.kubectl("create role audited --verb get --resource pods")
    token = first.kubectl("create token default")
    first.kubectl("run audited --image none --env WORD=never-logged --dry-run=server")
    log = first.sh("cat /var/log/kubernetes/audit/audit.log").stdout
    created = {
        each["objectRef"]["resource"]: each
        for each in map(json.loads, log.split("\n")[:-1])
        if each["verb"] == "create" and each.get("objectRef", {}).get("name") == "audited"
    }
    assert created.keys() == {"secrets", "configmaps", "roles", "pods"}
    assert {each["user"]["username"] for each in created.values()} == {"kubernetes-admin"}
    assert [kind for kind, each in created.items() if "requestObject" in each] == ["roles"]
    assert "serviceaccounts/default/token" in log and "/readyz" not in log
    assert not [each for each in ("never-logged", "bmV2ZXItbG9nZ2Vk", token.strip()) if each in log]
    assert leaks(site, log) == []
    assert first.sh("stat -c %a /var/log/kubernetes/audit/*").stdout == "600\n"


def test_a_file_that_was_opened_fails_its_check_until_the_site_asks_for_hardening(site):
    site.nodes[1].sh("chmod 644 /etc/kubernetes/pki/sa.key; chown root /var/lib/etcd")
    ran = site.fails(6, "validate", "--cis", as_json=False)
    assert re.search(r"1\.1\.21 +failed +kcp2 .*sa\.key is 644", ran.out)
    assert re.search(r"1\.1\.21 +passed +kcp1, kcp3", ran.out) and "1.1.12, 1.1.21." in ran.err
    asking = Site(site.network, site.nodes, "asking", cluster={"hardening": True})
    changes = asking.ok("configure", "--wait", 180, *NOW)["changes"]
    assert [(each["node"], each["change"]) for each in changes if "settings" in each] == [
        ("kcp2", "close its files")
    ]
    assert not [each for each in site.ok("configure", "--wait", 180, *NOW)["changes"] if "settings" in each]
    hardened.passes(site)


def test_one_run_at_a_time_changes_the_nodes(site):
    site.nodes[-1].sh("truncate -s 0 /run/omnia-guest.lock")
    if not (child := os.fork()):
        try:
            site.run("configure", "--settle", 600)
        finally:
            os._exit(0)
    try:
        assert wait.until(lambda: site.nodes[-1].sh("cat /run/omnia-guest.lock").stdout, timeout=60)
        refused = site.fails(6, "configure")
        site.ok("validate")
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    assert blamed(refused) == {("kcp1", "lock")} and f"process {child}" in refused.errors[0]["message"]


def test_the_nodes_of_another_cluster_are_never_reset(site):
    before = snapshot(site.nodes)
    other = Site(site.network, site.nodes, "other", cluster={"name": "other", "vip": "10.77.0.101"})
    ran = other.fails(6, "configure", "--replace", "kcp2")
    assert states(ran.json, "configuration") == ["foreign"] * 3
    moved = Site(site.network, site.nodes, "moved", cluster={"pod_cidr": "10.99.0.0/16"})
    assert {field for _, field in blamed(moved.fails(2, "configure"))} == {"cluster.pod_cidr"}

    def refused_to_shrink():  # if the VIP moves meanwhile, that is the reason given instead
        ran = Site(site.network, holders(site.nodes)[:1] or site.nodes[:1], "shrunk").run("configure")
        return (ran.code, blamed(ran)) == (7, {(None, "etcd_members")})

    assert wait.until(refused_to_shrink, timeout=90)
    assert snapshot(site.nodes) == before


def test_the_kubeconfig_works_through_the_vip(site, tmp_path):
    out = tmp_path / "config"
    out.write_text("another cluster's\n")
    site.fails(2, "kubeconfig", "--out", out)
    assert out.read_text() == "another cluster's\n"
    ran = site.fails(0, "kubeconfig", "--out", out, "--force", "--user", "oncall", "--days", 2)
    text = out.read_text()
    assert out.stat().st_mode & 0o777 == 0o600 and f"server: https://{VIP}:6443" in text
    key = re.search(r"client-key-data: (\S+)", text)[1][100:160]
    assert key not in ran.out + ran.err + (site.state / "events.jsonl").read_text()
    script = """set -e; cat >/run/mine; export KUBECONFIG=/run/mine
        kubectl auth whoami; kubectl auth can-i '*' '*'
        sed -n 's/.*client-certificate-data: //p' /run/mine | base64 -d |
            openssl x509 -noout -checkend 200000 || :"""
    said = site.nodes[2].sh(script, input=text).stdout
    assert "oncall" in said and "yes" in said and "will expire" in said


def test_no_secret_reaches_a_bundle_the_telemetry_or_a_command_line(site, tmp_path):
    pushed = {}

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            pushed[self.path] = self.rfile.read(int(self.headers["Content-Length"])).decode()
            self.send_response(204)
            self.end_headers()

    # Someone was careless on a node.
    token = re.search(r'"token": "(.*?)"', "".join(r["arguments"].get("text", "") for r in requests(site)))[1]
    careless = f"echo joining with {token}; cat /etc/kubernetes/pki/sa.key /etc/kubernetes/admin.conf"
    site.nodes[0].sh(f"systemd-run --wait --unit cloud-careless sh -c '{careless}'")
    with site.network.inside(), HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        urls = {
            f"{kind}_url": f"http://127.0.0.1:{server.server_port}/{kind}" for kind in ("events", "metrics")
        }
        with mock.patch.dict(os.environ, no_proxy="*"):
            pushing = Site(site.network, site.nodes, "pushing", telemetry=urls)
            pushing.ok("support-bundle", "--out", tmp_path / "bundle.tgz")
        server.shutdown()

    with tarfile.open(tmp_path / "bundle.tgz") as archive:
        bundle = {each.name.partition("/")[2]: archive.extractfile(each).read().decode() for each in archive}
    assert "joining with" in bundle["nodes/kcp1/journal/cloud.log"]
    assert "control-plane" in bundle["nodes/kcp2/cluster/nodes.txt"]
    assert "kubelet" in bundle["nodes/kcp3/journal/kubelet.log"]
    assert any(name.startswith("nodes/kcp3/pods/kube-system_etcd") for name in bundle)
    status = json.loads(bundle["status.json"])
    assert states(status, "configuration") == ["configured"] * 3

    assert pushed["/metrics"] == (pushing.state / "metrics/support-bundle.prom").read_text()
    assert pushed["/events"] == (pushing.state / "events.jsonl").read_text()
    families = {each.name: each.samples for each in text_string_to_metric_families(pushed["/metrics"])}
    good = 9 + states(status, "application").count("ready")  # a bundle takes one look, and does not wait
    assert sum(sample.value for sample in families["omnia_guest_node_ok"]) == good
    history = (site.state / "events.jsonl").read_text()
    assert {json.loads(line)["event"] for line in history.splitlines()} >= {
        "check",
        "start",
        "done",
        "result",
    }

    commands = [[each["arguments"].get(key) for key in ("argv", "then")] for each in requests(site)]
    assert leaks(site, "".join([*bundle.values(), *pushed.values(), history, json.dumps(commands)])) == []


def test_workers_are_reported_apart_and_an_extra_control_plane_fails(site):
    first = site.nodes[0]
    for name in ("worker1", "worker2"):
        first.kubectl(
            "create -f -", input=json.dumps({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})
        )
    try:
        with mock.patch.object(kube, "PAGE", 1):
            workers = site.ok("status", "--wait", 180, *NOW)["workers"]
        assert [(each["name"], each["ready"]) for each in workers] == [("worker1", False), ("worker2", False)]
        first.kubectl(f"label node worker1 {kube.CONTROL_PLANE}=")
        assert (None, "membership") in blamed(site.fails(7, "status"))
    finally:
        first.kubectl("delete node worker1 worker2")


def test_an_unhealthy_application_exits_7_and_nothing_is_restarted(site):
    sick = next(node for node in site.nodes[::-1] if node not in holders(site.nodes))
    sick.sh("systemctl stop keepalived kubelet")
    try:
        before = snapshot(site.nodes)
        for command in ("status", "configure"):
            ran = site.fails(7, command, "--wait", 0)
            assert (sick.name, "services") in blamed(ran) and ran.json["changes"] == []
            assert {error["owner"] for error in ran.errors} == {"cluster-administrator"}
            assert states(ran.json, "configuration") == ["configured"] * 3
            assert states(ran.json, "application")[site.nodes.index(sick)] == "not-ready"
        assert snapshot(site.nodes) == before
    finally:
        sick.sh("systemctl start keepalived kubelet")
    site.ok("status", "--wait", 180, *NOW)


def test_services_keep_their_rules_when_kube_proxy_restarts(site):
    node = site.nodes[1]

    def rules():
        return node.sh("nft list map ip kube-proxy service-ips").stdout.count("goto")

    def synced():
        metrics = node.sh("curl -s 127.0.0.1:10249/metrics", check=False).stdout
        found = re.findall(r"^kubeproxy_sync_proxy_rules_last_timestamp_seconds\S* (\S+)", metrics, re.M)
        return found and min(map(float, found)) > killed

    before = rules()
    node.sh("pkill -KILL kube-proxy")
    killed = time.time()
    assert wait.until(synced, timeout=180)
    assert rules() == before > 0


@pytest.mark.parametrize("scene", [of_hosts.FLUSHED, of_clusters.NOSPACE], ids=lambda scene: scene.name)
def test_a_cause_is_named_and_its_fix_works(site, scene):
    play(site, scene)


def test_a_renewal_that_was_killed_goes_on_with_the_nodes_that_are_left(site):
    def served():
        with site.network.inside():
            return [ssl.get_server_certificate((node.address, 6443), timeout=30) for node in site.nodes]

    def at_the_second_node(step, number):
        renewing.update([step] if "renew its" in step else [])
        return len(renewing) == 2

    old, renewing = served(), set()
    assert faults.killed(site, ("certs", "renew"), at_the_second_node)
    (finished,) = (node for node, was, now in zip(site.nodes, old, served(), strict=True) if was != now)
    programs = finished.processes()
    changes = site.ok("certs", "renew")["changes"]
    assert {each["node"] for each in changes} == {node.name for node in site.nodes if node is not finished}
    assert not {*served()} & {*old} and finished.processes()["kube-apiserver"] == programs["kube-apiserver"]
    assert len({each["node"] for each in site.ok("certs", "renew", "--dry-run")["changes"]}) == 3


def test_the_vip_moves_when_its_holder_is_cut_off(site):
    (holder,) = holders(site.nodes)
    others = [node for node in site.nodes if node is not holder]
    holder.link(False)
    try:
        assert wait.until(lambda: holders(others) and vip_answers(site), timeout=60)
        ran = site.fails(5, "status", tuning=paced(request=4))
    finally:
        holder.link(True)
    assert (ran.errors[0]["node"], ran.errors[0]["owner"]) == (holder.name, "virtualization-owner")
    assert states(ran.json, "holds_vip").count(True) == 1
    assert site.ok("configure", "--wait", 180, *NOW)["changes"] == []


def test_a_first_node_that_is_down_or_new_starts_no_second_cluster_and_rejoins_when_asked(site):
    first, second, third = site.nodes
    second.kubectl("create configmap kept --from-literal=since=before")
    first.power_off()
    assert site.fails(5, "configure").json["changes"] == []

    first.recreate()
    blank = first.fingerprint()
    assert wait.until(lambda: vip_answers(site), timeout=60)
    assert blamed(site.fails(6, "configure")) == {("kcp1", "replace")}
    assert blamed(Site(site.network, [first], "alone").fails(2, "configure")) == {(None, "vip_free")}
    etcd = third.processes()["etcd"]
    third.sh(f"kill -STOP {etcd}")
    try:
        ran = site.fails(7, "configure", "--replace", "kcp1", tuning=paced(recheck=1, request=4))
    finally:
        third.sh(f"kill -CONT {etcd}")
    assert blamed(ran) == {(None, "quorum")} and first.fingerprint() == blank

    report = site.ok("configure", "--replace", "kcp1", *NOW)
    assert states(report, "application") == ["ready"] * 3
    assert first.kubectl("get configmap kept -o jsonpath={.data.since}") == "before"


def test_the_cluster_survives_a_power_cut_of_all_nodes(site):
    site.nodes[0].kubectl("create secret generic lasting --from-literal=a=b")
    power_cut(site.nodes)
    site.ok("status", "--wait", 300, "--settle", 3)
    assert site.nodes[2].kubectl("get secret lasting -o jsonpath={.data.a}") == "Yg=="
    hardened.passes(site)  # also the node that was replaced


def test_a_lost_quorum_is_named_and_the_survivor_brings_back_what_was_written(site):
    first, survivor, third = site.nodes
    survivor.kubectl("create secret generic last --from-literal=a=b")
    for node in (first, third):
        node.power_off()

    def causes():
        return {each.get("cause") for each in site.fails(5, "status", *NOW, tuning=BRISK).errors}

    assert wait.until(lambda: "quorum-lost" in causes(), timeout=300)
    file = site.ok("etcd", "snapshot", tuning=BRISK)["snapshot"]["file"]
    restored = site.ok("etcd", "restore", file, "--lost", "kcp1", "--lost", "kcp3", tuning=BRISK)
    assert restored["to_replace"] == ["kcp1", "kcp3"]
    assert survivor.kubectl("get secret last -o jsonpath={.data.a}") == "Yg=="
