"""OIM rollouts against real Pacemaker and a real replicated PostgreSQL, under a stand-in service."""

import shutil
import subprocess
from contextlib import contextmanager

import pytest
from omnia_guest.core import process, wait
from omnia_guest.core.findings import Stage

from tests.cluster.nodes import run
from tests.rollout.hosts import load
from tests.rollout.hosts.pair import SQL, Pair
from tests.rollout.hosts.site import said

pytestmark = pytest.mark.rollout
slow = pytest.mark.slow
UPGRADE = "oim upgrade --update update.yml"
OLD, NEW = {"oim1": "2.1", "oim2": "2.1"}, {"oim1": "2.2", "oim2": "2.2"}


@pytest.fixture(scope="module")
def hosts(module_site):
    made = Pair(module_site)
    made.start()
    made.finish_starting()
    return made


@pytest.fixture
def pair(hosts, site):
    for host in hosts.hosts.values():
        host.sh("rm -rf /var/lib/omnia-rollout-copy /opt/omnia /etc/omnia/refuses-the-role")
    if hosts.versions() != OLD:
        hosts.reset_packages()
    hosts.sql("update state set version = 1")
    hosts.configure()
    site.sign(hosts.manifest())
    return hosts


@contextmanager
def no_write_lost(pair, site):
    with load.writing(site) as writes:
        assert wait.until(lambda: writes.acknowledged, timeout=60)
        yield
        count = len(writes.acknowledged)
        assert wait.until(lambda: len(writes.acknowledged) > count, timeout=60)
    assert set(writes.acknowledged) <= set(pair.sql("select id from writes").split())
    assert pair.constraints() == 0
    print(
        f"{len(writes.acknowledged)} writes acknowledged, none lost. Longest gap: {writes.longest_gap:.1f} s."
    )


def test_upgrade_across_a_kill_then_rollback_after_convergence(pair, site):
    first, second = pair.active(), pair.passive()
    with no_write_lost(pair, site):
        site.kill_at(UPGRADE, "switch", second)
        assert pair.versions() == {first: "2.1", second: "2.2"}

        # As if the command had run on the host that gave up the role: only the OIM hosts' copies are left.
        shutil.rmtree(site.folder / "state")
        done = site.expect(0, "oim resume").json["oim"]
        assert (done["phase"], done["converged"], done["active"]) == ("complete", True, second)
        assert (pair.versions(), pair.active()) == (NEW, second)
        assert [host for host, step in site.steps() if step == "install"] == [second, first]

        assert site.expect(0, "oim rollback").json["phase"] == "rolled-back"
        assert (pair.versions(), pair.active()) == (OLD, first)


@slow
def test_a_failed_passive_blocks_the_switch_and_rolls_back(pair, site):
    first, second = pair.active(), pair.passive()
    pair.configure(checks=["! grep -q 2.2 /etc/omnia/omnia.env"])
    with no_write_lost(pair, site):
        assert f"{second} is barred" in said(site.expect(10, UPGRADE))
        assert (pair.active(), pair.constraints()) == (first, 1)
        assert site.expect(0, "oim rollback").json["oim"]["switches"] == 0
    assert (pair.versions(), pair.active()) == (OLD, first)


@slow
def test_a_failed_switch_then_a_failed_former_active_then_rollback(pair, site):
    first, second = pair.active(), pair.passive()
    pair.hosts[second].sh("touch /etc/omnia/refuses-the-role")
    pair.configure(checks=[f'test "$(cat /etc/hostname)" != {first} || grep -q 2.1 /etc/omnia/omnia.env'])
    with no_write_lost(pair, site):
        assert f"oim did not start on {second}" in said(site.expect(10, UPGRADE))
        assert pair.active() == first

        pair.hosts[second].sh("rm /etc/omnia/refuses-the-role")
        assert f"paused at validate of {first}" in said(site.expect(10, "oim resume"))
        assert pair.active() == second

        site.expect(0, "oim rollback")
    assert (pair.versions(), pair.active()) == (OLD, first)


@slow
def test_an_irreversible_migration(pair, site):
    migration = {"to": 2, "irreversible": True, "command": f"{SQL} 'update state set version = 2'"}
    site.sign(pair.manifest(migration=migration))
    assert site.expect(2, UPGRADE).errors[0]["field"] == "allow-irreversible"
    assert site.expect(0, f"{UPGRADE} --allow-irreversible").json["oim"]["state_version"] == "2"
    assert "cannot read the shared state" in said(site.expect(10, "oim rollback"))
    assert site.expect(0, "accept").json["rollout"]["consents"] == ["allow-irreversible"]
    assert pair.versions() == NEW


@slow
def test_a_migration_waits_for_a_sound_pair_and_one_that_hangs_is_ended(pair, site):
    first, second = pair.active(), pair.passive()
    command = f"if [ -e /run/hangs ]; then sleep 9000; fi; {SQL} 'update state set version = 2'"
    site.sign(pair.manifest(migration={"to": 2, "irreversible": True, "command": command}))
    site.amend(step_seconds=45)
    pair.hosts[second].sh("touch /run/hangs")
    assert "did not finish in 45 s" in said(site.expect(10, f"{UPGRADE} --allow-irreversible"))

    pair.hosts[second].sh("rm /run/hangs; ! pgrep -x -f 'sleep 9000' && systemctl stop oim-standin")
    assert f"{second}: The active host is not healthy" in said(site.expect(10, "oim resume"))
    assert (pair.sql("select version from state"), pair.constraints()) == ("1", 0)
    pair.hosts[second].sh("systemctl start oim-standin")
    assert site.expect(0, "oim resume").json["oim"]["state_version"] == "2"
    assert [host for host, step in site.steps() if step == "install"] == [second, first]


@slow
def test_a_key_that_only_an_agent_holds(pair, site):
    socket = site.network.folder / "agent"
    with process.spawn(["ssh-agent", "-D", "-a", socket], stage=Stage.PROVIDER, stdout=subprocess.DEVNULL):
        assert wait.until(socket.exists, timeout=60)
        site.env = {"SSH_AUTH_SOCK": str(socket)}
        try:
            run("ssh-add", site.network.identity, env=site.env)
            site.amend(ssh={"identity": None})
            assert site.expect(0, f"{UPGRADE} --dry-run").json["dry_run"]
        finally:
            site.env = {}
        assert "Permission denied" in said(site.expect(10, f"{UPGRADE} --dry-run"))


@slow
def test_what_stops_before_any_change(pair, site):
    first, passive = pair.active(), pair.hosts[pair.passive()]
    assert site.expect(0, f"{UPGRADE} --dry-run").json["oim"]["order"] == [passive.name, first]

    passive.sh("mkdir -p /opt/omnia/.data; touch /opt/omnia/.data/upgrade_in_progress.lock")
    assert "Omnia's upgrade lock is held" in said(site.expect(10, UPGRADE))
    passive.sh("rm -r /opt/omnia")

    passive.sh("systemd-run --unit=other-run flock /var/lib/omnia-rollout-copy/lock sleep 900")
    assert f"Another run holds the lock on {passive.address}" in said(site.expect(10, UPGRADE))
    passive.sh("systemctl stop other-run")

    site.sign(pair.manifest() | {"source": "2.0"})
    assert "this update starts from 2.0" in said(site.expect(3, UPGRADE))

    site.sign(pair.manifest())
    passive.sh("systemctl stop pacemaker")
    assert "The roles are unclear" in said(site.expect(10, UPGRADE))
    passive.sh(
        "systemctl start pacemaker; until crm_mon -1 | grep -q 'Online: . oim1 oim2'; do sleep 1; done"
    )
    assert (site.journal(), pair.versions(), pair.active()) == ([], OLD, first)


@slow
def test_a_promotable_clone(pair, site):
    host = pair.hosts["oim1"]
    clone = """<clone id="both">
        <meta_attributes id="m"><nvpair id="p" name="promotable" value="true"/></meta_attributes>
        <primitive id="stateful" class="ocf" provider="pacemaker" type="Stateful"/></clone>"""
    host.sh("cibadmin --create -o resources --xml-pipe", input=clone)

    def promoted():
        return [
            line.split()[-2]
            for line in host.out("crm_resource -W -r both 2>&1").splitlines()
            if "Promoted" in line
        ]

    (before,) = wait.until(promoted, timeout=120)
    pair.configure(ha={"options": {"resource": "both"}})
    active = site.expect(0, UPGRADE).json["oim"]["active"]
    assert active != before and pair.versions() == NEW
