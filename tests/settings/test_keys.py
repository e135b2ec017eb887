"""Each key has a kind and someone who acts on it, and a bad value is refused with its line."""

import re
import runpy
import textwrap
import tomllib
from pathlib import Path

import pytest
from omnia_guest.configure.cluster import dns
from omnia_guest.configure.images import registry
from omnia_guest.configure.settings import parts
from omnia_guest.core.documents import Model
from omnia_guest.core.findings import Failure
from omnia_guest.inventory.load import load_site
from omnia_guest.inventory.site import Site, kinds

from tests.inventory.files import omnia_folder
from tests.support import run_cli

BASE = "nodes: [{hostname: kcp1, address: 192.0.2.11, mac: 52:54:00:00:02:11}]\n"
VIP = "cluster:\n  vip: 192.0.2.10\n"
DOCS = Path(__file__).parents[2] / "docs"


def site(folder, text):
    (folder / "site.yml").write_text(BASE + VIP + text)
    return load_site(folder / "site.yml").site


def test_each_key_has_a_kind_and_each_that_a_guest_holds_is_read_from_it():
    declared = {key: each for key, each, _ in kinds.declarations(Site)}
    read = {key for part in (*parts.OF_HOST, *parts.OF_MEMBER, *parts.OF_CLUSTER) for key in part.keys}
    fixed = {key for key, each in declared.items() if each.kind is kinds.Kind.FIXED}
    assert fixed == {"nodes.address"} | {
        f"cluster.{name}" for name in ("name", "vip", "pod_cidr", "service_cidr", "cni", "node_names")
    }  # a node's claim holds exactly these
    by_add_ons = {key for key in declared if key.startswith("addons.")} | {"omnia.pool"}
    by_validate = {"ssh.user", "nodes.mac"}
    assert read | fixed | by_add_ons | by_validate == {key for key in declared if not declared[key].local}


def test_a_key_with_no_kind_is_noticed():
    class Section(Model):
        forgotten: int = 0

    class Grown(Site):
        more: Section | None = None

    with pytest.raises(TypeError, match=r"more\.forgotten"):
        list(kinds.declarations(Grown))


def test_the_reference_comes_from_the_declarations():
    reference = runpy.run_path(str(Path(__file__).parents[2] / "schemas/site_reference.py"))
    assert reference["table"]() in reference["PAGE"].read_text(), "Run `make schemas`."


def test_only_what_is_written_counts_as_stated(tmp_path):
    keys = set(kinds.stated(site(tmp_path, "network:\n  dns: []\n  ntp:\n")))
    assert keys == {"cluster.vip", "network.dns", "nodes.hostname", "nodes.address", "nodes.mac"}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("  extra_args: {api_server: {--etcd_servers: x}}", "not yours to set"),
        ("  extra_args: {api_server: {oidc-client-id: x}}", "use cluster.oidc"),
        ("  extra_args: {kubelet: {node-labels: a=b}}", "use cluster.node_labels"),
        ("  extra_args: {etcd: {data-dir: /x}}", "not yours to set"),
        ("  extra_args: {scheduler: {v: [1, 2]}}", "one value"),
        ("  extra_args: {scheduler: {v: }}", "is empty"),
        ('  extra_args: {scheduler: {v: "1\\n2"}}', "one line"),
        ("  extra_args: {scheduler: {v=2: x}}", "`name: value`"),
        ("  extra_args: {scheduler: {v: 1, --v: 2}}", "twice"),
        ("  extra_args: {apiserver: {v: 2}}", "api_server"),
        ("  api_names: [https://api.example.org]", "DNS name"),
        ("  api_names: [192.0.2.300]", "IPv4"),
        ("  oidc: {issuer_url: http://sso.example.org, client_id: a}", "https://"),
        ("  node_labels: {kubernetes.io/hostname: a}", "Kubernetes sets"),
        ("  node_labels: {rack: a b}", "63 letters"),
        ("  labels_by_node: {kcp9: {rack: a}}", "not a control-plane node"),
        ("  kube_proxy_mode: ipvs", "iptables"),
        ("  hardening: cis", "boolean"),
        ("  snapshots: {every: daily}", "such as 30m"),
        ("  snapshots: {every: 0m}", "from 1m"),
        ("  snapshots: {every: 1h, keep: 0}", "keep"),
        ("network: {mtu: 900}", "1280"),
        ("network: {vlan: 4095}", "4094"),
        ("network: {search: [a_b.example]}", "DNS name"),
        ("network: {routes: [{to: default, via: 192.0.2.1}]}", "network.gateway"),
        ("network: {prefix: 24, routes: [{to: 10.0.0.0/8, via: 192.0.3.1}]}", "no subnet"),
        ("network: {routes: [{to: 10.233.0.0/24, via: 192.0.2.1}]}", "service network"),
        ("network: {bond: {macs: {kcp1: 52:54:00:00:02:11}}}", "twice"),
        ("network: {nics: {data: {nodes: {kcp1: {address: 192.0.3.1}}}}}", "`mac`"),
        ("network: {nics: {data: {vlan: 5, nodes: {kcp1: {address: 192.0.2.99}}}}}", "admin network"),
        ("network: {nics: {data: {vlan: 5, mtu: 9000, nodes: {kcp1: {}}}}}", "network.mtu"),
        ("proxy: {url: proxy.example.org:3128}", "http://"),
        ("proxy: {url: 'http://bob:hush-hush@proxy.example.org/a'}", "no path"),
        ("images: {mirrors: [{url: a.example.org, username: bob}]}", "password_file"),
        ("images: {mirrors: [{url: a.example.org, password: hush-hush}]}", "password_file"),
        ("images: {mirrors: ['https://bob:hush-hush@a.example.org']}", "no path or password"),
        ("images: {mirrors: ['robot$x:hush-hush@a.example.org']}", "no path or password"),
        ("proxy: {url: 'http://bob:12/hush-hush@proxy.example.org:3128'}", "%2F"),
        ("omnia: {share: {source: 'a.example:/k', mount_point: /home/omnia}}", "hide"),
        ("omnia: {authorized_keys: oim.pub}", "omnia.address"),
        ("omnia: {address: 192.0.2.10}", "the OIM"),
        ("omnia: {share: /k8s}", "HOST:/PATH"),
        ("omnia: {share: {source: 'a.example:/k', mount_point: /var/lib/etcd}}", "system's own"),
        ("omnia: {share: {source: 'a.example:/k', options: 'rw; id'}}", "commas"),
    ],
)
def test_a_bad_value_is_refused_with_its_line_and_a_fix(tmp_path, text, said):
    (tmp_path / "site.yml").write_text(f"{BASE}{VIP}{text}\n")
    ran = run_cli("guest", "inventory", "--site", tmp_path / "site.yml", "--json")
    (error,) = ran.errors
    assert (ran.code, error["file"]) == (2, str(tmp_path / "site.yml"))
    assert error["line"] == 4 or error["field"] == "cluster.vip"
    assert said in f"{error['message']} {error['fix']}" and "hush-hush" not in ran.out + ran.err


def test_arguments_are_read_as_they_are_written(tmp_path):
    read = site(tmp_path, "  extra_args: {etcd: {--a_b: 010, c: true, d: 1.10, e: ''}}").cluster.extra_args
    assert read.of("etcd") == {"a-b": "010", "c": "true", "d": "1.10", "e": ""}


STORAGE = """\
mounts:
  - {name: other, source: "192.0.2.3:/a", mount_point: /a}
  - {name: k8s, source: "192.0.2.4:/k8s", mount_point: /opt/omnia/k8s, mount_params: usual}
mount_params: {usual: {mnt_opts: "rw,hard"}}
"""


def test_omnias_files_give_the_address_the_pool_and_once_it_is_let_in_the_share(tmp_path):
    folder = omnia_folder(tmp_path / "input")
    config = folder / "omnia_config.yml"
    config.write_text(
        config.read_text().replace("    pod_external", "    nfs_storage_name: k8s\n    pod_external")
    )
    (folder / "storage_config.yml").write_text(STORAGE)
    (path := tmp_path / "site.yml").write_text("omnia: {input: input}")
    omnia = load_site(path).site.omnia
    assert (str(omnia.address), omnia.pool, omnia.share) == ("192.0.2.254", "192.0.2.170-192.0.2.200", None)
    path.write_text("omnia: {input: input, authorized_keys: oim.pub}")
    assert tuple(vars(load_site(path).site.omnia.share).values()) == (
        "192.0.2.4:/k8s",
        "/opt/omnia/k8s",
        "rw,hard",
    )
    assert load_site(path, {"omnia.find_share": False}).site.omnia.share is None
    (folder / "storage_config.yml").write_text(STORAGE.replace("name: k8s", "name: k9s"))
    with pytest.raises(Failure, match="no share named k8s"):
        load_site(path)


def test_the_input_flag_keeps_the_oims_keys(tmp_path):
    from omnia_guest.cli.guest.flags import SiteFlags

    (tmp_path / "site.yml").write_text("omnia: {mapping: gone.csv, authorized_keys: oim.pub}")
    omnia = SiteFlags(site=tmp_path / "site.yml", input=tmp_path).read().data["omnia"]
    assert (omnia["authorized_keys"], omnia["mapping"]) == ("oim.pub", None)


def test_mirrors_are_asked_in_order_and_only_for_their_registries(tmp_path):
    text = "images: {mirror: last.example, mirrors: [{url: q.example, registries: quay.io}, all.example]}"
    files = registry.hosts_files(site(tmp_path, text).images)
    read = {Path(file.path).parent.name: tomllib.loads(file.text) for file in files}
    assert {name: [*each["host"], each["server"]] for name, each in read.items()} == {
        "_default": ["https://all.example", "https://last.example"],
        "quay.io": ["https://q.example", "https://all.example", "https://last.example"],
    }


def test_forwarding_comes_and_goes_and_an_administrators_own_stays():
    zone = "omnia.example:53 {\n    forward . 192.0.2.254\n}\n"
    bare = f"{zone}.:53 {{\n    health {{\n       lameduck 5s\n    }}\n}}\n"
    forwarding = dns.forwarding(bare, True)
    assert forwarding.endswith("    }\n    forward . /etc/resolv.conf\n}\n")
    assert (dns.forwarding(forwarding, True), dns.forwarding(forwarding, False)) == (forwarding, bare)
    own = forwarding.replace("/etc/resolv.conf", "192.0.2.53")
    assert dns.forwarding(own, True) == dns.forwarding(own, False) == own


def test_the_documented_examples_open(tmp_path):
    def example(page):
        return textwrap.dedent(re.search(r"(?s)```yaml\n(.*?)```", (DOCS / page).read_text())[1])

    (path := tmp_path / "site.yml").write_text(BASE + example("settings.md"))
    assert load_site(path).site.images.mirrors[1].url == "https://mirror.example.org"
    path.write_text(example("omnia.md"))
    omnia = load_site(path, {"omnia.input": str(omnia_folder(tmp_path / "input"))}).site.omnia
    assert (omnia.authorized_keys[0].name, str(omnia.address)) == ("oim_rsa.pub", "192.0.2.254")
