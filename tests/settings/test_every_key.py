"""The other keys, on a cluster of three that is founded with some of them. The tests run in order."""

import base64
import json
import time
from contextlib import contextmanager

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from omnia_guest.core import files, wait

from tests import web
from tests.cluster import faults
from tests.cluster.nodes import Network, _ip, power_cut, snapshot
from tests.cluster.site import VIP, as_a_vm, blamed, built_tree, paced, story
from tests.operations.client import Client
from tests.operations.registry import Registry
from tests.settings.live import NOW, Changing, changed, command_line
from tests.tls import certificate

pytestmark = [pytest.mark.cluster, pytest.mark.slow]
HOST = "10.77.0.1"
ODD = """a b 'c' "d" $(GOGC) $$ \\n `id` %h #: é"""


@pytest.fixture(scope="module")
def lab():
    with Network(built_tree(), dns=["10.77.0.2"]) as network:
        arguments = {"scheduler": {"bind-address": "0.0.0.0"}, "kubelet": {"max-pods": 50}}
        cluster = {"extra_args": arguments, "api_names": "first.example.org", "node_labels": {"rack": 7}}
        lab = Changing(network, network.add("kcp1", "kcp2", "kcp3", loaded=True), cluster=cluster)
        lab.keys["network"] = {"dns": "10.77.0.2"}
        lab.foreseen = lab.but().ok("configure", "--dry-run")["changes"]
        lab.first = lab.but().ok("configure", *NOW)["changes"]
        yield lab


def labels(lab, node):
    return json.loads(lab.nodes[0].kubectl(f"get node {node.address} -o json"))["metadata"]["labels"]


def test_a_new_cluster_starts_with_its_settings_and_restarts_nothing_for_them(lab):
    assert sorted(map(str, lab.first)) == sorted(map(str, lab.foreseen))
    assert not [
        each for each in lab.first if "arguments of" in each["change"] or "names in" in each["change"]
    ]
    for node in lab.nodes:
        assert "--bind-address=0.0.0.0" in command_line(node, "kube-scheduler")
        assert "--max-pods=50" in command_line(node, "kubelet") and labels(lab, node)["rack"] == "7"
    assert lab.apply()["changes"] == []


def test_each_programs_arguments_and_the_labels_change_and_stay_text(lab):
    arguments = {
        "etcd": {"--quota-backend-bytes": 4294967296},
        "controller_manager": {"terminated-pod-gc-threshold": 5, "external-cloud-volume-plugin": ODD},
        "kubelet": {"provider-id": ODD},
    }
    by_node = {"kcp2": {"example.org/zone": "b"}}
    with Client(lab.network, lab.nodes[0]).polling() as client:
        report = lab.apply(cluster={"extra_args": arguments, "node_labels": None, "labels_by_node": by_node})
    print(client.summary())
    assert not client.lost()
    assert changed(report, "cluster.extra_args.scheduler")[0][1:] == ({"bind-address": "0.0.0.0"}, {})
    for node in lab.nodes:
        assert "--quota-backend-bytes=4294967296" in command_line(node, "etcd")
        assert "--bind-address=127.0.0.1" in command_line(node, "kube-scheduler")
        assert f"--external-cloud-volume-plugin={ODD}" in command_line(node, "kube-controller-manager")
        assert command_line(node, "kubelet")[-2] == f"--provider-id={ODD}"
        assert "rack" not in labels(lab, node)
    assert [labels(lab, node).get("example.org/zone") for node in lab.nodes] == [None, "b", None]


@pytest.mark.parametrize(
    ("program", "flag", "said"),
    [
        *((program, {"no-such-flag": "1"}, "no-such-flag") for program in ("etcd", "scheduler", "kubelet")),
        ("kubelet", {"max-pods": 2}, "Pod admission denied"),
    ],
)
def test_a_bad_argument_of_any_program_is_undone(lab, program, flag, said):
    before, arguments = snapshot(lab.nodes), lab.keys["cluster"]["extra_args"]
    (error,) = lab.but(cluster={"extra_args": arguments | {program: flag}}).fails(6, "configure").errors
    assert said in error["message"] and "was undone" in error["message"]
    assert [n.name for n, was in zip(lab.nodes, before, strict=True) if snapshot([n]) != [was]] == [
        error["node"]
    ]
    assert lab.but().ok("status", *NOW)["drift"] == []


def test_a_run_that_is_killed_in_a_change_leaves_it_to_the_next(lab):
    site = lab.but(cluster={"api_names": ["second.example.org"]}, network={"search": "example.org"})
    met = faults.killed_until_done(
        site, "configure", *NOW, wanted=lambda step, n: n == 2 and "undo" not in step
    )
    assert len(met) >= 6
    lab.keys = site.keys
    assert site.ok("status", *NOW)["drift"] == []


def _token(key, issuer):
    def encoded(data):
        return base64.urlsafe_b64encode(data).decode().rstrip("=")

    claims = {"iss": issuer, "aud": "omnia", "sub": "1", "user": "oncall", "exp": int(time.time()) + 7200}
    signed = ".".join(encoded(json.dumps(each).encode()) for each in ({"alg": "RS256"}, claims))
    modulus = encoded(key.public_key().public_numbers().n.to_bytes(256, "big"))
    public = {"keys": [{"kty": "RSA", "alg": "RS256", "n": modulus, "e": "AQAB"}]}
    return f"{signed}.{encoded(key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))}", public


def test_an_oidc_token_logs_in_also_on_a_node_that_is_replaced_later(lab):
    """The issuer is a stand-in: a web server with the two documents that the API server fetches."""
    folder, ca = lab.network.folder / "issuer", certificate(lab.network.folder / "issuer.crt", HOST)
    with lab.network.inside(), web.serving(folder, certificate=ca, address=HOST) as server:
        issuer = f"https://{server.host}"
        token, public = _token(rsa.generate_private_key(65537, 2048), issuer)
        files.write_json(folder / "keys", public)
        files.write_json(
            folder / ".well-known/openid-configuration", {"issuer": issuer, "jwks_uri": f"{issuer}/keys"}
        )

        def user(node):
            flags = f"--server https://{node.address}:6443 --certificate-authority /etc/kubernetes/pki/ca.crt"
            return node.sh(
                f"kubectl --kubeconfig /dev/null {flags} --token {token} auth whoami", check=False
            ).stdout

        oidc = {
            "issuer_url": issuer,
            "client_id": "omnia",
            "username_claim": "user",
            "username_prefix": "sso:",
        }
        lab.apply(cluster={"oidc": oidc | {"ca": str(ca)}})
        lab.nodes[2].recreate()
        replaced = lab.but().ok("configure", "--replace", "kcp3", *NOW)["changes"]
        assert not [each for each in replaced if "arguments of" in each["change"]]
        for node in lab.nodes:
            assert wait.until(lambda node=node: "sso:oncall" in user(node), timeout=120)
        lab.apply(cluster={"oidc": None})
        assert not any("sso:oncall" in user(node) for node in lab.nodes)


def test_kube_proxy_changes_its_mode_both_ways(lab):
    for mode, other in (("iptables", "nftables"), ("nftables", "iptables")):
        report = lab.apply(cluster={"kube_proxy_mode": mode})
        assert changed(report, "cluster.kube_proxy_mode")[0][1:] == (other, mode)
        for node in lab.nodes:

            def rules(node=node):
                tables, nat = node.sh("nft list tables").stdout, node.sh("iptables-save -t nat").stdout
                return {"nftables": "ip kube-proxy" in tables, "iptables": "KUBE-SVC" in nat}

            assert wait.until(lambda: rules() == {mode: True, other: False}, timeout=120), rules()  # noqa: B023


@contextmanager
def pulling(lab, name, image):
    node = lab.nodes[0]
    placed = json.dumps({"spec": {"nodeName": node.address, "terminationGracePeriodSeconds": 0}})
    node.kubectl(f"run {name} --image {image} --overrides '{placed}' --command -- /bin/busybox sleep 600")
    try:
        node.kubectl(f"wait --for condition=Ready pod/{name} --timeout 200s --request-timeout 0")
        yield
    finally:
        node.kubectl(f"delete pod {name}")


def test_images_come_through_mirrors_with_a_login_and_through_a_proxy_and_no_secret_shows(lab):
    network, tree, password = lab.network, lab.network.tree, 'pa"ss wörd\\$1'
    _ip(network.namespace, "address add 10.88.0.1/32 dev lo")  # the nodes have no route to it
    empty, locked = Registry(network, 2226), Registry(network, 2227, ("robot", password))
    far = Registry(network, 2228, address="10.88.0.1")
    (network.folder / "password").write_text(f"{password}\r\n")
    with empty.serving(), locked.serving(), far.serving(), network.inside():
        locked.put(tree, "probe", "site/tool:1")
        far.put(tree, "probe", "site/far:1")
        login = {"username": "robot", "password_file": "password", "registries": "quay.invalid"}
        mirrors = [
            {"url": empty.host, "ca": str(empty.ca)},
            {"url": locked.host, "ca": str(locked.ca), **login},
        ]
        with web.proxying(network.folder, HOST) as (proxy, asked):
            url = f"http://staff:{web.SECRET}@{proxy}"
            report = lab.apply(images={"mirrors": mirrors}, proxy={"url": url}, ca_certificates=[str(far.ca)])
            with pulling(lab, "mirrored", "quay.invalid/site/tool:1"):
                assert "site/tool/manifests" in empty.log.read_text() and asked() == 0
            with pulling(lab, "proxied", f"{far.host}/site/far:1"):
                assert asked() > 0
    (network.folder / "password").write_text("another password")
    drift = lab.but().fails(6, "status", *NOW)
    assert {(each["key"], each["changed"]) for each in drift.json["drift"]} == {("images.mirrors", "site")}
    told = json.dumps(report, ensure_ascii=False) + drift.out + (lab.but().state / "events.jsonl").read_text()
    encoded = base64.b64encode(f"robot:{password}".encode()).decode()
    assert not [secret for secret in (web.SECRET, "wörd", "another password", encoded) if secret in told]
    search = f"grep -lF -e {web.SECRET} -e {encoded}"
    readable = f"find /etc /var/lib/omnia-guest -type f -perm /044 -exec {search} {{}} +"
    assert lab.nodes[0].sh(readable, check=False).stdout == ""
    lab.apply(images=None, proxy=None, ca_certificates=None)
    assert "robot" not in lab.nodes[0].sh("cat /etc/containerd/config.toml; ls -R /etc/containerd").stdout
    assert (
        "PROXY" not in lab.nodes[0].sh(f"cat /proc/{lab.nodes[0].processes()['containerd']}/environ").stdout
    )


def test_the_network_changes_under_a_writing_client(lab):
    ports = {}
    for number, node in enumerate(lab.nodes, 1):
        ports[node.name] = {"mac": f"52:54:00:78:00:0{number}", "address": f"10.78.0.{number}"}
        node.sh(f"ip link add eth1 address {ports[node.name]['mac']} type veth peer far; ip link set far up")
    routes = [{"to": "10.90.0.0/16", "via": HOST}, {"to": "10.91.0.7", "via": "10.78.0.254"}]
    wanted = {
        "mtu": 1400,
        "gateway": HOST,
        "routes": routes,
        "nics": {"storage": {"mtu": 9000, "nodes": ports}},
    }
    with Client(lab.network, lab.nodes[0]).polling() as client:
        assert changed(lab.apply(network=wanted), "network.mtu")[0][1:] == (1500, 1400)
        for node in lab.nodes:
            held, table = node.sh("ip address").stdout, node.sh("ip route").stdout
            assert f"inet {ports[node.name]['address']}/24" in held and "mtu 9000" in held
            assert "mtu 1400" in node.sh("ip link show eth0").stdout
            for route in (
                f"default via {HOST} dev eth0",
                "10.90.0.0/16 via",
                "10.91.0.7 via 10.78.0.254 dev eth1",
            ):
                assert route in table
        lab.apply(network={"search": "example.net", "nics": {"storage": {"nodes": ports}}})
        assert "mtu 1500" in lab.nodes[0].sh("ip link show eth1").stdout
        lab.apply(network={"mtu": None, "nics": None, "routes": routes[:1]})
    print(client.summary())
    assert not client.lost()
    for node in lab.nodes:
        assert (
            "mtu 1500" in node.sh("ip link show eth0").stdout and "10.78." not in node.sh("ip route").stdout
        )


def test_a_network_change_that_locks_us_out_undoes_itself(lab):
    before, short = snapshot(lab.nodes), paced(lease=10, request=5)
    ran = lab.but(network={"dhcp": True}).run("configure", tuning=short)  # there is no server
    assert ran.code == 6, story(ran)
    (error,) = ran.errors
    assert "A new login failed" in error["message"] and "was undone" in error["message"]
    assert [n.name for n, was in zip(lab.nodes, before, strict=True) if snapshot([n]) != [was]] == [
        error["node"]
    ]
    assert lab.but().ok("status", *NOW)["drift"] == []


def test_an_mtu_that_the_switch_drops_is_undone(lab):
    (error,) = lab.but(network={"mtu": 9000}).fails(6, "configure").errors
    assert "not those of 9000 bytes" in error["message"] and "was undone" in error["message"]
    lab.apply()
    assert all("mtu 1500" in node.sh("ip link show eth0").stdout for node in lab.nodes)


def test_time_servers_are_applied_though_a_clock_is_wrong(lab):
    """A container has no clock of its own, so this one is late until its guest has the server."""
    late = lab.nodes[1]

    def amend(node, readings):
        served = "time.example.org" in late.sh("cat /etc/systemd/timesyncd.conf.d/*").stdout
        behind = node.hostname == late.name and not served
        return as_a_vm(node, readings.model_copy(update={"clock_offset": -60.0} if behind else {}))

    assert blamed(lab.but().fails(4, "configure", amend=amend)) == {("kcp2", "clock")}
    site = lab.but(network={"ntp": "time.example.org"})
    assert len(changed(site.ok("configure", *NOW, amend=amend), "network.ntp")) == 3
    lab.keys = site.keys


def test_a_dead_share_stops_nothing_and_every_setting_outlives_a_power_cut(lab):
    report = lab.apply(omnia={"share": f"{HOST}:/k8s"}, network={"mtu": 1450, "dns": "10.77.0.3"})
    assert len([each for each in report["findings"] if "is not mounted" in each["message"]]) == 3
    power_cut(lab.nodes)
    assert lab.but().ok("status", *NOW)["drift"] == []
    assert VIP in lab.holder().sh("ip address").stdout
    assert "mtu 1450" in lab.nodes[0].sh("ip link show eth0").stdout
