"""Compute nodes and the OIM pair together, with the real command run on the OIM hosts too."""

import json
import sys
from pathlib import Path

import pytest
from omnia_guest.core import documents, wait

from tests.rollout.hosts import load
from tests.rollout.hosts.compute import DISK, DISKLESS, NEW, OLD, UPGRADE
from tests.rollout.hosts.pair import Pair
from tests.rollout.hosts.site import MAIN, said

pytestmark = [pytest.mark.rollout, pytest.mark.slow]
KIT = "/var/lib/omnia-rollout-copy/resume"
# Stops the program that would end it, too. sshd still answers.
FREEZES = "#!/bin/sh\npkill -STOP -x 'timeout|python3'\nkill -STOP $$\n"


@pytest.fixture(scope="module")
def module_pair(module_cluster, module_site):
    if sys.base_prefix == "/usr" and sys.version_info[:2] != (3, 13):
        pytest.skip("the hosts cannot run this system's Python")
    made = Pair(module_site)
    shared = {Path(sys.base_prefix), Path(sys.prefix), Path(__file__).parents[3]} - {Path("/usr")}
    for host in made.hosts.values():
        host.shared = sorted(shared)
        host.files["usr/local/bin/omnia-rollout"] = (
            f"#!/bin/sh\nexec {sys.executable} -c '{MAIN}' \"$@\"\n",
            0o755,
        )
    made.start()
    made.finish_starting()
    return made


@pytest.fixture
def pair(module_pair, cluster, site):
    identity = site.network.identity
    for host in module_pair.hosts.values():
        host.sh(f"rm -rf /var/lib/omnia-rollout-copy; mkdir -p {identity.parent}; umask 077; cat >{identity}",
                input=identity.read_text())  # fmt: skip
    site.amend(oim=module_pair.settings(), openchami={"token_file": None})
    return module_pair


def on(host, words, code=0):
    ran = host.sh(f"cd {site_of(host)}; omnia-rollout {words} --json", check=False, timeout=3600)
    assert ran.returncode == code, ran.stdout + ran.stderr
    return json.loads(ran.stdout)


def site_of(host):
    return "/srv/site" if host.sh("test -d /srv/site", check=False).returncode == 0 else KIT


def move_in(host, site):
    """The operator's folder, on an OIM host."""
    host.sh("rm -rf /srv/site; mkdir -p /srv/site")
    settings = documents.read_yaml(site.folder / "rollout.yml").data
    settings["ssh"]["known_hosts"] = "known_hosts"
    for path in (*site.folder.glob("*.*"), site.network.known_hosts):
        host.sh(f"cat >/srv/site/{path.name}", input=path.read_bytes())
    host.sh("cat >/srv/site/rollout.yml", input=documents.dump_yaml(settings))


def test_preflight_passes_then_names_all_that_is_missing_and_changes_nothing(pair, cluster, site):
    site.amend(compute={"max_unavailable": "100%"})
    writes = len(cluster.openchami.writes)
    assert set(site.expect(0, "preflight --update update.yml").json["checks"].values()) == {"passed"}

    passive = pair.hosts[pair.passive()]
    passive.sh(f"rm {site.network.identity}")
    passive.sh("mkdir -p /opt/omnia/.data; touch /opt/omnia/.data/upgrade_in_progress.lock")
    cluster.hosts["n1"].change_key()
    cluster.hosts["n3"].sh("chmod o+r /etc/munge/munge.key")
    cluster.hosts["n5"].sh("dpkg --purge agent")
    site.amend(slurm={"test_user": "nobody-here"})
    try:
        found = said(site.expect(10, "preflight --update update.yml"))
    finally:
        passive.sh("rm -r /opt/omnia")
        cluster.hosts["n1"].make_known()
        cluster.hosts["n3"].sh("chmod o-r /etc/munge/munge.key")
    for words in (
        f"upgrade_in_progress.lock on {passive.name}",
        f"{passive.name}: The rollout could not be resumed from this host",
        "Host key verification failed",
        "n3: The secret /etc/munge/munge.key is open",
        "n5: Unsupported path",
        "nobody-here",
    ):
        assert words in found
    assert (site.journal(), cluster.drained(), len(cluster.openchami.writes)) == ([], {}, writes)
    assert not passive.out("ls -d /var/lib/omnia-rollout-copy /tmp/tmp.* 2>/dev/null || true")


def test_a_node_that_slurm_knows_by_another_name_is_drained_under_it(cluster, site):
    node = cluster.diskless
    node.sh("hostname gpu-a")  # n4's NodeHostname no longer matches, as with slurmd -N
    node.sh("echo 'SLURMD_OPTIONS=-N n4' >/etc/default/slurmd; systemctl restart slurmd")
    cluster.only(DISKLESS)
    mapping = site.folder / "mapping.csv"
    mapping.write_text(mapping.read_text().replace(",n4,", ",gpu-a,"))
    job = cluster.controller.out("cd /tmp; sbatch --parsable -o /dev/null -w n4 --wrap 'sleep 9000'")
    assert wait.until(lambda: cluster.controller.out("squeue -ho %T") == "RUNNING", timeout=120)
    assert "gpu-a: It runs slurmd as n4" in said(site.expect(10, UPGRADE))

    site.amend(slurm={"names": {"gpu-a": "n4"}}, compute={"drain_seconds": 1})
    assert f"job {job} of root on n4" in said(site.expect(10, "compute resume"))
    assert (list(cluster.drained()), cluster.versions()) == (["n4"], OLD)
    cluster.controller.sh(f"scancel {job}")
    site.amend(compute={"drain_seconds": 600})
    site.expect(0, "compute resume")
    assert (cluster.drained(), cluster.versions()["n4"]) == ({}, "2.0")


def test_a_node_that_hangs_fails_alone(cluster, site):
    cluster.only(DISK, failure_budget=1)
    site.amend(step_seconds=45)
    hung = cluster.hosts["n1"]
    hung.sh("cat >/usr/local/sbin/dpkg; chmod +x /usr/local/sbin/dpkg", input=FREEZES)
    try:
        left_out = site.expect(0, f"{UPGRADE} --stop-after SU1").json["compute"]["left_out"]
    finally:
        hung.sh("pkill -KILL -x 'timeout|python3|dpkg'", check=False)
    assert list(left_out) == ["n1"] and "105" in left_out["n1"]
    assert (list(cluster.drained()), cluster.versions()) == (["n1"], OLD | {"n2": "2.0"})


def test_an_oim_upgrade_on_its_own_host_needs_a_peer_that_can_resume(pair, site):
    here, peer = pair.hosts[pair.active()], pair.hosts[pair.passive()]
    site.sign(pair.manifest())
    move_in(here, site)
    try:
        found = on(here, "oim upgrade --update update.yml --dry-run")["findings"]
        assert [each["message"] for each in found] == [f"This runs on {here.name}, which it will upgrade."]
        peer.sh(f"rm {site.network.identity}")
        found = on(here, "oim upgrade --update update.yml", code=10)["findings"]
        assert (found[0]["field"], found[1]["node"]) == ("allow-no-peer", peer.name)
        on(here, "oim upgrade --update update.yml --dry-run --allow-no-peer")
    finally:
        here.sh("rm -r /srv/site")


def test_the_peer_finishes_when_the_first_host_is_gone_for_good(pair, cluster, site):
    """Last, as the pair does not survive it."""
    first, peer = pair.hosts[pair.active()], pair.hosts[pair.passive()]
    move_in(first, site)
    with load.jobs_on(cluster.controller, ["n1", "n3", "n4", "n5"]) as jobs:
        first.sh(f"systemd-run --unit=rollout --working-directory=/srv/site omnia-rollout {UPGRADE}")

        def rebooting():
            assert first.out("systemctl is-active rollout || journalctl -u rollout") == "active"
            return '"step":"reboot"' in peer.out("cat /var/lib/omnia-rollout-copy/journal.jsonl || true")

        assert wait.until(rebooting, timeout=3600, interval=1)
        first.power_off()
        assert wait.until(lambda: f"{site.vip}/" in peer.out("ip -o address"), timeout=600)
        assert wait.until(lambda: on(peer, "status")["phase"] == "interrupted", timeout=600)

        paused = on(peer, "compute resume", code=10)["findings"]
        assert any("--without-oim" in each["fix"] for each in paused)
        assert on(peer, f"compute resume --without-oim {first.name}")["phase"] == "complete"
    assert (cluster.versions(), cluster.drained()) == (NEW, {})
    print(f"{len(jobs)} jobs, none lost.")
