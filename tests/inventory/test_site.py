import re
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from omnia_guest.cli.guest.flags import KEYS, SiteFlags
from omnia_guest.core.documents import dump_yaml, read_yaml
from omnia_guest.core.findings import Failure
from omnia_guest.inventory import site as model
from omnia_guest.inventory.load import complete, load_site
from omnia_guest.inventory.rules import Needs

from tests.inventory.files import HA_CONFIG, MAPPING, NETWORK_SPEC, OMNIA_CONFIG, SITE, omnia_folder
from tests.support import run_cli

CLUSTER = {
    "name": "services",
    "vip": "192.0.2.10",
    "pod_cidr": "10.244.0.0/16",
    "service_cidr": "10.96.0.0/16",
    "cni": "calico",
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def inventory(tmp_path, *flags, **texts):
    return run_cli("guest", "inventory", "--input", omnia_folder(tmp_path / "in", **texts), "--json", *flags)


def errors_of(needs=None, **flags):
    with pytest.raises(Failure) as failure:
        complete(SiteFlags(**flags).read(), needs or Needs((1, 3, 5)))
    return [each for each in failure.value.findings if each.severity == "error"]


def test_omnias_folder(tmp_path):
    ran = inventory(tmp_path)
    assert (ran.code, ran.json["findings"], ran.json["cluster"]) == (0, [], CLUSTER)
    assert ran.json["left_alone"] == ["cn1", "kw1"]
    assert ran.json["nodes"][0] == {
        "hostname": "cn1",
        "address": "192.0.2.31",
        "mac": "b0:7b:25:00:0a:01",
        "role": "slurm_node",
        "functional_group": "slurm_node_aarch64",
        "group": "SU1",
    }
    assert "left alone" in run_cli("guest", "inventory", "--input", "in").out.splitlines()[1]


def test_the_vip_may_be_in_either_file_but_not_differ(tmp_path):
    inline = OMNIA_CONFIG + "    virtual_ip_address: 192.0.2.10\n"
    assert inventory(tmp_path, config=inline, ha=None).json["cluster"] == CLUSTER
    (error,) = inventory(tmp_path, config=inline.replace("2.10\n", "2.8\n")).errors
    assert ("192.0.2.8" in error["message"], error["line"]) == (True, 5)


def test_a_mapping_alone_has_no_cluster_and_an_even_count_only_warns(tmp_path):
    (tmp_path / "site.yml").write_text(SITE)
    (tmp_path / "m.csv").write_text(MAPPING.replace("service_kube_control_plane_x86_64,grp4", "os_x86_64,g"))
    ran = run_cli("guest", "inventory", "--mapping", "m.csv", "--json")
    assert (ran.code, ran.json["cluster"], [each["found"] for each in ran.json["findings"]]) == (0, None, [2])
    assert [each.found for each in errors_of(mapping=tmp_path / "m.csv")] == [2]


def test_the_folders_own_settings_name_its_mapping(tmp_path):
    folder = omnia_folder(tmp_path / "in", mapping=None)
    (folder / "racks.csv").write_text(MAPPING)
    (folder / "provision_config.yml").write_text("pxe_mapping_file_path: /on/the/oim/racks.csv\n")
    assert len(inventory(tmp_path, mapping=None).json["nodes"]) == 5


@pytest.mark.parametrize(
    ("vip", "words"),
    [
        ("192.0.2.31", "the address of cn1"),
        ("192.0.2.131", "the BMC of cn1"),
        ("192.0.2.1", "the gateway"),
        ("192.0.2.254", "the OIM"),
        ("192.0.2.180", "load balancer's pool"),
        ("192.0.2.210", "DHCP range"),
        ("192.0.3.255", "first or last"),
        ("192.0.4.10", "outside the control plane's subnet, 192.0.2.0/23"),
        ("192.0.2", "not valid"),
    ],
)
def test_a_wrong_vip_is_placed(tmp_path, vip, words):
    (error,) = inventory(tmp_path, ha=HA_CONFIG.replace("192.0.2.10", vip)).errors
    assert words in error["message"]
    assert (error["file"].endswith("high_availability_config.yml"), error["line"], error["column"]) == (
        True,
        5,
        5,
    )


def test_an_unstated_prefix_is_assumed_only_where_a_seed_would_use_it(tmp_path):
    near = inventory(tmp_path, "--vip", "192.0.3.10", network=None)
    assert (near.code, len(near.json["findings"])) == (0, 1)
    assert inventory(tmp_path, "--vip", "198.51.100.1", network=None).code == 2
    (error,) = errors_of(Needs(prefix=True), input=tmp_path / "in", vip="192.0.3.10")
    assert (error.field, "--prefix" in error.fix) == ("--vip", True)


@pytest.mark.parametrize(
    ("texts", "words"),
    [
        ({"config": OMNIA_CONFIG.replace("10.96.0.0/16", "10.244.8.0/22")}, "overlaps the service network"),
        ({"config": OMNIA_CONFIG.replace("10.96.0.0/16", "192.0.3.0/24")}, "overlaps the admin network"),
        ({"config": OMNIA_CONFIG.replace("10.244.0.0/16", "10.244.0.0/23")}, "too small"),
        ({"config": OMNIA_CONFIG.replace("10.244.0.0/16", "10.244.0.1/16")}, "here 10.244.0.0/16"),
        ({"config": OMNIA_CONFIG.replace("false", "true"), "ha": None}, "2 entries"),
        ({"config": "k8s_cni: calico\n", "ha": None}, "pre-2.0"),
        ({"config": "$ANSIBLE_VAULT;1.1;AES256\n6162\n", "ha": None}, "encrypted"),
        ({"config": "a: &a [*a]\n", "ha": None}, "counting aliases"),
        ({"ha": HA_CONFIG.replace("services", "other")}, "No entry"),
        ({"ha": OMNIA_CONFIG}, "not Omnia's high_availability_config.yml"),
        ({"network": NETWORK_SPEC.replace('"23"', '"33"')}, "from 8 to 30"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_fault_gives_one_error(tmp_path, texts, words):
    ran = inventory(tmp_path, **texts)
    (error,) = ran.errors
    assert (ran.code, words in f"{error['message']} {error['fix']}", bool(error["file"])) == (2, True, True)


def test_site_yml_overrides_omnias_files_and_flags_override_both(tmp_path):
    omnia_folder(tmp_path / "in")
    (tmp_path / "site.yml").write_text(
        "omnia: {input: in}\ncluster: {cni: external}\nnetwork: {dns: 192.0.2.3}\n"
    )
    loaded = complete(SiteFlags(prefix="255.255.255.0").read(), Needs((3,), macs=True, cni=True))
    site = loaded.site
    assert site.network.model_dump(mode="json") == {
        "prefix": 24,
        "dhcp": False,
        "gateway": "192.0.2.1",
        "dns": ["192.0.2.3"],
        "ntp": ["time.example.org"],
        **{"search": [], "mtu": None, "routes": [], "nics": {}, "vlan": None, "bond": None},
    }
    assert [node.hostname for node in site.nodes + site.worker_nodes] == ["kcp1", "kcp2", "kcp3", "kw1"]
    assert (str(site.cluster.vip), site.cluster.name, loaded.warnings) == ("192.0.2.10", "services", [])


def test_a_value_of_omnias_that_we_cannot_use_can_be_overridden(tmp_path):
    network = NETWORK_SPEC.replace("[192.0.2.2]", '["2001:db8::53"]')
    assert inventory(tmp_path, network=network).code == 2
    assert inventory(tmp_path, "--dns", "192.0.2.2", network=network).code == 0


def test_calico_is_never_replaced_silently(tmp_path):
    (error,) = errors_of(Needs(cni=True), input=omnia_folder(tmp_path / "in"))
    assert (error.found, error.line, "--cni" in error.fix) == ("calico", 8, True)


def test_only_the_control_planes_macs_are_needed(tmp_path):
    mapping = MAPPING.replace("b0:7b:25:00:0a:01", "xx").replace("52:54:00:0a:00:12", "")
    mapping = mapping.replace("52:54:00:0a:00:13", "b0:7b:25:00:0a:02").replace("52:54", "53:54")
    found = errors_of(Needs(macs=True), input=omnia_folder(tmp_path / "in", mapping=mapping))
    assert [each.line for each in found] == [3, 4, 6]


def test_all_of_a_site_files_errors_at_once(tmp_path):
    text = SITE.replace("kcp2", "kcp1").replace("2.10", "2.13").replace("gateway", "gatway")
    (tmp_path / "site.yml").write_text(text + "  - {hostname: kcp4, address: 5}\n")
    found = errors_of()
    assert sorted((each.line, each.column) for each in found) == [(2, 11), (4, 3), (5, 1), (7, 6), (9, 22)]


def test_flags_alone_make_a_site_and_their_errors_name_them():
    flags = {"control_plane": ["kcp1,192.0.2.11"], "vip": "192.0.2.10"}
    site = complete(SiteFlags(**flags, settings=["ssh.port=2222"]).read(), Needs()).site
    assert (site.nodes[0].hostname, site.ssh.port) == ("kcp1", 2222)
    (error,) = errors_of(**flags, gateway="nowhere")
    assert (error.message.startswith("--gateway"), error.file) == (True, None)
    assert "No site is given" in errors_of()[0].message
    assert "No VIP" in errors_of(control_plane=flags["control_plane"])[0].message


def test_a_site_pasted_from_a_web_page_reads_like_the_clean_one(tmp_path):
    (tmp_path / "clean.yml").write_text(SITE)
    (tmp_path / "pasted.yml").write_text("```yaml\n" + SITE.replace(" ", "\xa0") + "```\n")
    assert load_site(tmp_path / "pasted.yml") == load_site(tmp_path / "clean.yml")


def test_an_empty_site_is_an_error_and_one_without_a_vip_a_warning(tmp_path):
    (tmp_path / "site.yml").write_text("")
    assert run_cli("guest", "inventory").code == 2
    ran = run_cli("guest", "inventory", "--control-plane", "kcp1,192.0.2.11", "--json")
    assert (ran.code, [each["field"] for each in ran.json["findings"]]) == (0, ["cluster.vip"])


def test_the_documented_site_opens(tmp_path):
    page = (Path(__file__).parents[2] / "docs/site.md").read_text()
    (tmp_path / "site.yml").write_text(re.findall(r"(?s)```yaml\n(.*?)```", page)[1])
    loaded = complete(SiteFlags().read(), Needs((3,), macs=True, prefix=True, cni=True))
    assert (loaded.site.nodes[2].mac, loaded.warnings) == ("52:54:00:00:02:13", [])
    assert [key for key in KEYS.values() if f"`{key}`" not in page] == []


def test_each_setting_has_a_flag():
    sections = {
        "omnia": model.OmniaFiles,
        "ssh": model.Ssh,
        "network": model.Network,
        "telemetry": model.Push,
    }
    keys = {f"{name}.{key}" for name, section in sections.items() for key in section.model_fields}
    assert keys - set(KEYS.values()) == {
        "network.routes",
        "network.nics",
        "network.bond",
        "omnia.find_share",
    }  # by --set
    assert set(KEYS) <= {each.name for each in fields(SiteFlags)}


ODD = st.sampled_from(
    [None, "", "x", 5, 1.5, True, [], ["x"], [[]], [None], {}, {"x": 1}, {1: 2}, "~nobody9/x"]
)


def _paths(value, at=()):
    yield at
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        yield from _paths(item, (*at, key))


@pytest.mark.parametrize(
    "name", ["site.yml", "omnia_config.yml", "high_availability_config.yml", "network_spec.yml"]
)
@settings(max_examples=20)
@given(data=st.data())
def test_a_value_of_any_shape_is_read_or_refused(tmp_path, name, data):
    omnia_folder(tmp_path)
    (tmp_path / "site.yml").write_text(SITE if name == "site.yml" else "omnia: {input: .}\n")
    holder = content = [read_yaml(tmp_path / name).data]
    *parents, last = data.draw(st.sampled_from(list(_paths(content))[1:]))
    for key in parents:
        holder = holder[key]
    holder[last] = data.draw(ODD)
    (tmp_path / name).write_text(dump_yaml(content[0]))
    with suppress(Failure):
        assert load_site(tmp_path / "site.yml").site.nodes
