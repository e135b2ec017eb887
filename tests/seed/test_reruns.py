"""`seed` on a site that has changed since its last run."""

import json
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
import yaml
from omnia_guest.core.findings import Failure
from omnia_guest.inventory import networkd
from omnia_guest.inventory.load import load_site
from omnia_guest.seed import configdrive, iso, settings
from omnia_guest.seed.nodes import write_seeds
from omnia_guest.seed.rescue import write_rescue_seeds

FORMATS = ["nocloud", "configdrive"]
STORED = Path(__file__).parents[1] / "compatibility/stored/seeds-0.1.0.tar.xz"


def node(name, address, mac=None):
    return {"hostname": name, "address": f"192.0.2.{address}", "mac": f"52-54-00-00-00-{mac or address}"}


NODES = [node("a", 11), node("b", 12), node("c", 13)]


@pytest.fixture
def site(tmp_path):
    for key in ("id", "other"):
        subprocess.run(
            ["ssh-keygen", "-qN", "", "-ted25519", "-C", "it's $(x)", "-f", tmp_path / key], check=True
        )

    def load(**changes):
        usual = {"ssh": {"identity": "id"}, "cluster": {"vip": "192.0.2.10"}, "nodes": NODES}
        (tmp_path / "site.yml").write_text(yaml.safe_dump(usual | changes))
        return load_site(tmp_path / "site.yml").site

    return load


def keys_of(site, host):
    argv = ["ssh-keygen", "-F", host, "-f", site.known_hosts]
    lines = subprocess.run(argv, capture_output=True, text=True).stdout.splitlines()
    return [line.split(maxsplit=1)[1] for line in lines if not line.startswith("#")]


def user_data(path):
    held = iso.contents(path.read_bytes())
    return yaml.safe_load(held.get("user-data") or held[configdrive.USER_DATA])


def identities(site):
    return sorted(path.read_text() for path in site.seeds.glob("*.identity.json"))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "network",
    [
        {"mtu": 1400},
        {"vlan": 5},
        {"search": "a.example"},
        {"routes": {"to": "172.16.0.0/16", "via": "192.0.2.2"}},
        {"nics": {"san": {"vlan": 7, "nodes": {"b": {}}}}},
        {"bond": {"macs": {name: f"52-54-00-00-01-0{name}" for name in "abc"}}},
    ],
)
def test_any_further_network_key_gives_the_files_that_configure_writes(site, format, network):
    made = site(network=network)
    path = write_seeds(made, format).isos["a"]
    written = {each["path"]: each["content"] for each in user_data(path)["write_files"]}
    assert "Name=admin0" in written.pop("/etc/systemd/network/10-admin0.link")
    assert written == networkd.links(made.network, made.nodes[0]) | networkd.resolver([], made.network.search)
    held = iso.contents(path.read_bytes())
    if format == "nocloud":
        assert yaml.safe_load(held["network-config"]) == {"config": "disabled"}
    else:
        assert json.loads(held[configdrive.NETWORK_DATA])["links"] == []


def test_the_vip_has_every_nodes_key_while_the_oim_is_let_in(site, tmp_path):
    omnia = {"authorized_keys": "other.pub", "address": "192.0.2.5"}
    made = site(omnia=omnia)
    seeds = write_seeds(made)
    own = [key for name in "abc" for key in keys_of(made, name)]
    assert (keys_of(made, "192.0.2.10"), len(set(own))) == (own, 3)
    assert (tmp_path / "other.pub").read_bytes().split()[1] not in seeds.isos["a"].read_bytes()
    write_seeds(site(omnia=omnia, nodes=NODES[:1]))
    assert (keys_of(made, "192.0.2.10"), keys_of(made, "b")) == (own[:1], own[1:2])
    assert (write_seeds(site()).warnings, keys_of(made, "192.0.2.10")) == ([], [])


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize(
    ("nodes", "heirs"),
    [
        ([node("x", 11), *NODES[1:]], "abc"),
        ([node("b", 11), node("a", 12), NODES[2]], "abc"),
        ([node("b", 11), node("c", 12), node("a", 13)], "abc"),
        ([node("x", 21, 11), node("y", 12, 22), node("c", 23)], "abc"),
        ([node("a", 12, 11), node("b", 11, 12), NODES[2]], "abc"),
        ([node("a", 11, 12), node("b", 12, 11), NODES[2]], "abc"),
        ([node("x", 11), node("a", 21), NODES[2]], "a-c"),
        ([node("b", 11)], "a"),
    ],
    ids=["rename", "swap", "rotate", "one of three", "addresses", "macs", "name reused", "displaced"],
)
def test_an_identity_stays_with_its_machine(site, nodes, heirs, recorded):
    first = site()
    ids, kept = write_seeds(first).instance_ids, identities(first)
    keys = {name: keys_of(first, name) for name in "abc"}
    if not recorded:
        (first.seeds / "seeded.json").unlink()
    changed = site(nodes=nodes)
    seeds = write_seeds(changed)
    for each, heir in zip(changed.nodes, heirs, strict=True):
        if heir == "-":
            assert seeds.new == [each.hostname] and seeds.instance_ids[each.hostname] not in ids.values()
            continue
        assert settings.in_iso(seeds.isos[each.hostname])[0] == ids[heir]
        assert keys_of(changed, each.hostname) == keys_of(changed, str(each.address)) == keys[heir]
    assert set(kept) <= set(identities(first))
    again = write_seeds(changed)
    assert (again.warnings, again.instance_ids) == ([], seeds.instance_ids)
    assert write_seeds(site()).instance_ids == ids


@pytest.mark.parametrize("survived", range(4))
def test_a_swap_that_is_cut_short_loses_no_key(site, monkeypatch, survived):
    ids, kept = write_seeds(site()).instance_ids, identities(site())
    swapped, rename, left = (
        site(nodes=[node("b", 11), node("a", 12), NODES[2]]),
        Path.rename,
        [*range(survived)],
    )

    def failing(path, target):
        left.pop()
        return rename(path, target)

    with monkeypatch.context() as patched, pytest.raises(IndexError):
        patched.setattr(Path, "rename", failing)
        write_seeds(swapped)
    assert write_seeds(swapped).instance_ids == {"b": ids["a"], "a": ids["b"], "c": ids["c"]}
    assert identities(swapped) == kept


@pytest.mark.parametrize("isos", ["state/seeds", "configdrive", None])
def test_a_state_folder_of_the_first_release_survives_a_rename(tmp_path, isos):
    with tarfile.open(STORED) as archive:
        archive.extractall(tmp_path)
    (file,) = tmp_path.rglob("site.yml")
    old = load_site(file).site
    before, key = identities(old), keys_of(old, "kcp1")
    if isos != "state/seeds":
        (old.seeds / "kcp1.iso").unlink()
    out, format = file.parent / (isos or "empty"), "configdrive" if isos == "configdrive" else "nocloud"
    if isos:
        copy = shutil.copytree(file.parent, tmp_path.with_name(f"{tmp_path.name}-copy"))
        same = write_seeds(load_site(copy / "site.yml").site, format, copy / isos)
        assert (same.warnings, same.isos["kcp1"].read_bytes()) == ([], (out / "kcp1.iso").read_bytes())
    file.write_text(file.read_text().replace("kcp1", "renamed"))
    seeds = write_seeds(load_site(file).site, format, out)
    assert (seeds.new, identities(old), keys_of(old, "renamed")) == ([], before, key)
    assert [each.field for each in seeds.warnings] == ["nodes.hostname"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("recorded", [True, False])
def test_a_changed_seed_is_named_once_with_what_works(site, format, recorded):
    write_seeds(first := site(network={"dns": "192.0.2.2"}), format)
    if not recorded:
        (first.seeds / "seeded.json").unlink()
    changed = site(network={"dns": "192.0.2.3", "vlan": 5}, ssh={"identity": "other", "user": "ops"})
    warnings = write_seeds(changed, format).warnings
    assert [(each.node, each.severity) for each in warnings] == [(name, "warning") for name in "abc"]
    assert "network.dns from [192.0.2.2] to [192.0.2.3]; network.vlan from none to 5" in warnings[0].message
    assert "configure` applies network.dns, ssh.authorized_keys to" in warnings[0].fix
    assert "For network.vlan, ssh.user, the VM must be created again" in warnings[0].fix
    assert write_seeds(changed, format).warnings == []


def test_a_change_for_one_node_warns_of_no_other(site):
    def nics(last):
        return {"nics": {"san": {"vlan": 7, "nodes": {"a": {}, "b": {"address": f"198.51.100.{last}"}}}}}

    write_seeds(site(network=nics(1)))
    assert [(each.node, each.field) for each in write_seeds(site(network=nics(2))).warnings] == [
        ("b", "network.nics")
    ]


@pytest.mark.parametrize("format", FORMATS)
def test_rescue_seeds_hold_no_secret_and_touch_nothing_else(site, tmp_path, format):
    ids = write_seeds(first := site(), format).instance_ids
    before = {path: path.read_bytes() for path in first.seeds.iterdir()}
    changed = site(ssh={"identity": "other"}, nodes=[node("b", 11), node("a", 12), NODES[2]])
    seeds = write_rescue_seeds(changed, format)
    assert {path: path.read_bytes() for path in before} == before
    assert {path.name for path in set(first.seeds.iterdir()) - set(before)} == {
        f"{n}-rescue.iso" for n in "abc"
    }
    made = seeds.isos["b"].read_bytes()
    assert (ids["a"].encode() in made, b"PRIVATE" in made) == (True, False)
    assert user_data(seeds.isos["b"])["bootcmd"][0][-2:] == [
        "omnia",
        (tmp_path / "other.pub").read_text().strip(),
    ]
    assert write_rescue_seeds(changed, format).isos["b"].read_bytes() != made


def test_a_rescue_seed_for_a_user_that_no_seed_made_draws_a_warning(site):
    write_seeds(site())
    assert write_rescue_seeds(site()).warnings == []
    warnings = write_rescue_seeds(site(ssh={"identity": "id", "user": "ops"})).warnings
    assert [each.field for each in warnings] == ["ssh.user"] * 3


def test_no_rescue_seed_is_made_without_an_identity(site):
    with pytest.raises(Failure, match="holds no identity"):
        write_rescue_seeds(made := site())
    assert not made.state.exists()
    write_seeds(site(nodes=NODES[:1]))
    with pytest.raises(Failure) as refused:
        write_rescue_seeds(site())
    assert ([each.node for each in refused.value.findings], list(made.seeds.glob("*rescue*"))) == (
        ["b", "c"],
        [],
    )


def test_a_rescue_seed_never_takes_the_place_of_a_usual_one(site):
    write_seeds(made := site(nodes=[NODES[0], node("a-rescue", 12), NODES[2]]))
    with pytest.raises(Failure, match="is the usual seed"):
        write_rescue_seeds(made)
