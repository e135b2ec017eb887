import errno
import os
import subprocess
from pathlib import Path

import pytest

from tests.inventory.files import omnia_folder
from tests.seed.test_nodes import read_iso
from tests.support import killed_at, run_cli

SEEDS = Path("omnia-guest-state/seeds")


def seed(*flags):
    return run_cli("guest", "seed", "--json", *flags)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("command", ["seed", "handoff"])
def test_a_bad_release_stops_the_work_before_the_rest_is_judged(folder, command):
    assert run_cli("guest", command, "--release", "nowhere", "--vip", "x").code == 3
    (disk,) = folder.glob("release/*.qcow2")
    disk.chmod(0o644)
    disk.write_text("changed")
    assert run_cli("guest", command).code == 3
    assert not SEEDS.parent.exists()


def test_each_node_gets_its_own_secret_seed_and_keeps_it(folder):
    first = seed()
    made = contents(SEEDS)
    read = [read_iso(each["iso"]) for each in first.json["seeds"]]
    assert len({each["meta-data"]["instance-id"] for each in read}) == 3
    assert len({each["user-data"]["ssh_keys"]["ed25519_private"] for each in read}) == 3
    assert {path.stat().st_mode & 0o777 for path in SEEDS.glob("kcp*")} == {0o600}
    assert "PRIVATE" not in first.out + first.err
    found = subprocess.check_output(
        ["ssh-keygen", "-F", "192.0.2.12", "-f", first.json["known_hosts"]], text=True
    )
    assert read[1]["user-data"]["ssh_keys"]["ed25519_public"] in found

    assert [each["identity"] for each in first.json["seeds"] + seed().json["seeds"]] == ["new"] * 3 + [
        "kept"
    ] * 3
    assert contents(SEEDS) == made


def test_static_from_omnias_files_then_dhcp(folder):
    ran = seed("--input", omnia_folder(folder / "in"), "--dns", "192.0.2.3, 192.0.2.4")
    static = read_iso(SEEDS / "kcp2.iso")
    assert (ran.code, ran.json["left_alone"]) == (0, ["cn1", "kw1"])
    assert static["network-config"]["ethernets"]["admin0"] == {
        "match": {"macaddress": "52:54:00:0a:00:12"},
        "set-name": "admin0",
        "dhcp4": False,
        "addresses": ["192.0.2.12/23"],
        "routes": [{"to": "0.0.0.0/0", "via": "192.0.2.1"}],
        "nameservers": {"addresses": ["192.0.2.3", "192.0.2.4"]},
    }
    assert static["user-data"]["ntp"]["servers"] == ["time.example.org"]
    (link,) = static["user-data"]["write_files"]
    assert link["content"].split() == [
        "[Match]",
        "PermanentMACAddress=52:54:00:0a:00:12",
        "[Link]",
        "Name=admin0",
    ]
    assert seed("--dhcp").code == 0
    dynamic = read_iso(SEEDS / "kcp2.iso")
    nic = dynamic["network-config"]["ethernets"]["admin0"]
    assert (nic["dhcp4"], "addresses" in nic, dynamic["meta-data"]) == (True, False, static["meta-data"])


def test_a_users_text_stays_text(folder):
    line = (folder / "id.pub").read_text() + ' a": {runcmd: [x]} #\u2028\x85- é'
    (folder / "id.pub").write_text(line)
    assert seed("--control-plane", "no,192.0.2.11,52:54:00:12:34:56").code == 0
    read = read_iso(SEEDS / "no.iso")
    assert (read["meta-data"]["local-hostname"], read["user-data"]["users"][0]["ssh_authorized_keys"]) == (
        "no",
        [line],
    )


def test_only_whole_public_keys_enter_a_seed(folder):
    public = (folder / "id.pub").read_text()
    (folder / "cut.pub").write_text(f"# ours\n{public[:-8]}\n")
    ran = seed("--authorized-keys", "id", "--authorized-keys", "cut.pub")
    assert [(Path(each["file"]).name, each["line"]) for each in ran.errors] == [("id", None), ("cut.pub", 2)]
    assert not SEEDS.exists()
    (folder / "id.pub").unlink()
    assert seed().code == 0
    assert read_iso(SEEDS / "kcp1.iso")["user-data"]["users"][0]["ssh_authorized_keys"] == [public]


def test_other_hosts_keys_stay_and_out_gets_no_identity(folder):
    seed()
    with (SEEDS / "known_hosts").open("a") as file:
        file.write("jump ssh-ed25519 AAAA\n")
    assert seed("--out", "for-owner", "--ssh-port", "2222").code == 0
    lines = (SEEDS / "known_hosts").read_text().splitlines()
    assert (len(lines), lines[0], "[192.0.2.11]:2222" in lines[1]) == (4, "jump ssh-ed25519 AAAA", True)
    assert sorted(contents(folder / "for-owner")) == ["kcp1.iso", "kcp2.iso", "kcp3.iso", "known_hosts"]


def test_a_lost_identity_never_replaces_a_seed(folder):
    seed()
    (SEEDS / "kcp2.identity.json").unlink()
    before = contents(SEEDS)
    assert ([each["node"] for each in seed().errors], contents(SEEDS)) == (["kcp2"], before)


def test_a_full_disk_loses_nothing(folder, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    seed()
    before = contents(SEEDS)
    monkeypatch.setattr(os, "fsync", full)
    (error,) = seed("--dhcp").errors
    assert ("No space" in error["message"], contents(SEEDS)) == (True, before)


def test_config_drives_follow_the_profile(folder):
    warned = seed("--format", "configdrive")
    assert "portable-x86-64-configdrive" in warned.json["findings"][-1]["fix"]
    ran = seed("--profile", "portable-x86-64-configdrive")
    assert (ran.json["seed_format"], "datasource" in ran.out) == ("configdrive", False)
    assert (SEEDS / "kcp1.iso").read_bytes()[0x8028:0x8030] == b"config-2"
    assert (SEEDS / "kcp1.user-data").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_a_killed_seed_leaves_no_stray_secret(folder, call):
    arguments = ["seed", "--site", "site.yml", "--authorized-keys", "id.pub"]
    killed_at(call, "guest", *arguments)
    if call == "replace":  # the one moment at which a whole file has its hidden name
        assert run_cli("guest", *arguments).code == 0
    assert not list(folder.rglob(".partial-*"))


@pytest.mark.parametrize("command", ["seed", "handoff"])
def test_the_state_folder_is_private_under_any_umask(folder, command):
    before = os.umask(0)
    try:
        assert run_cli("guest", command, "--site", "site.yml", "--authorized-keys", "id.pub").code == 0
    finally:
        os.umask(before)
    assert (folder / "omnia-guest-state").stat().st_mode & 0o777 == 0o700


def test_rescue_seeds_follow_the_usual_ones(folder):
    assert seed("--rescue").code == 2
    usual, rescue = seed().json, seed("--rescue", "--out", "rescue").json
    assert [each["instance_id"] for each in rescue["seeds"]] == [
        each["instance_id"] for each in usual["seeds"]
    ]
    assert sorted(contents(folder / "rescue")) == [f"kcp{number}-rescue.iso" for number in (1, 2, 3)]
    assert (usual["rescue"], rescue["rescue"]) == (False, True)
