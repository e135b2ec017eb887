import io

import asyncssh
import pycdlib
import pytest
import yaml
from omnia_guest.core.findings import Failure
from omnia_guest.inventory.load import load_site
from omnia_guest.seed import nocloud
from omnia_guest.seed.nodes import write_seeds

SITE = """
ssh: {identity: id}
network: {gateway: 192.0.2.1, dns: 192.0.2.2}
cluster: {vip: 192.0.2.10}
nodes:
  - {hostname: kcp1, address: 192.0.2.11, mac: 52:54:00:12:34:56}
"""


def read_iso(path):
    iso = pycdlib.PyCdlib()
    iso.open(str(path))
    assert iso.pvd.volume_identifier.strip() == b"cidata"
    contents = {}
    for name in ("meta-data", "user-data", "network-config"):
        iso.get_file_from_iso_fp(data := io.BytesIO(), rr_path=f"/{name}")
        contents[name] = yaml.safe_load(data.getvalue())
    iso.close()
    return contents


@pytest.fixture
def site(tmp_path):
    asyncssh.generate_private_key("ssh-ed25519").write_public_key(tmp_path / "id.pub")
    (tmp_path / "site.yml").write_text(SITE)
    return load_site(tmp_path / "site.yml").site


def test_a_seed_is_private_and_matches_known_hosts(site):
    seeds = write_seeds(site)
    contents = read_iso(seeds.isos["kcp1"])
    host_key = asyncssh.import_private_key(contents["user-data"]["ssh_keys"]["ed25519_private"])
    known, *_ = asyncssh.match_known_hosts(str(seeds.known_hosts), "192.0.2.11", "192.0.2.11", None)
    assert set(known) == {host_key.convert_to_public()}
    assert seeds.isos["kcp1"].stat().st_mode & 0o777 == 0o600
    assert contents["network-config"]["ethernets"]["admin0"]["match"] == {"macaddress": "52:54:00:12:34:56"}


def test_a_second_run_keeps_the_identity(site):
    assert read_iso(write_seeds(site).isos["kcp1"]) == read_iso(write_seeds(site).isos["kcp1"])


def with_user(folder, name):
    (folder / "site.yml").write_text(SITE.replace("identity: id", f"identity: id, user: {name}"))
    return load_site(folder / "site.yml").site


@pytest.mark.usefixtures("site")
@pytest.mark.parametrize(("name", "group"), [("operator", "users"), ("staff", "users"), ("admin", None)])
def test_a_user_with_the_name_of_a_group_gets_another_group(tmp_path, name, group):
    (user,) = read_iso(write_seeds(with_user(tmp_path, name)).isos["kcp1"])["user-data"]["users"]
    assert (user["name"], user.get("primary_group")) == (name, group)


@pytest.mark.parametrize("name", ["root", "backup"])
def test_an_account_that_cannot_log_in_gets_no_seed(site, tmp_path, name):
    with pytest.raises(Failure, match=f"{name} is a system account"):
        write_seeds(with_user(tmp_path, name))
    assert not site.seeds.exists()


def test_the_releases_seed_lets_nobody_in(tmp_path):
    nocloud.write_boot_seed(tmp_path / "seed.iso")
    user_data = read_iso(tmp_path / "seed.iso")["user-data"]
    assert (user_data["users"], user_data["ssh_pwauth"], "ssh_keys" in user_data) == ([], False, False)
