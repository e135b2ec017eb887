"""Compute rollouts against real sshd, Ansible, Slurm and dpkg."""

import json
import shutil
from datetime import datetime
from itertools import pairwise

import pytest
from omnia_guest.core import files, wait

from tests.cluster.nodes import run
from tests.rollout import openchami
from tests.rollout.hosts import load
from tests.rollout.hosts.compute import DISK, DISKLESS, LAYOUT, NEW, OLD, UPGRADE
from tests.rollout.hosts.site import said

pytestmark = pytest.mark.rollout
slow = pytest.mark.slow


def spans(site, first, last):
    """For each SU, from each intent of the step `first` to the entry after the next `last`."""
    found, opened, entries = [], {}, site.journal()
    for entry, following in pairwise(entries):
        unit = entry.get("subject")
        if entry.get("step") == first:
            opened.setdefault(unit, entry)
        if entry.get("step") == last and unit in opened:
            ends = (opened.pop(unit), following if last == "release" else entry)
            found.append((unit, *(datetime.fromisoformat(each["time"]).timestamp() for each in ends)))
    return found


def test_three_units_under_load_with_a_kill_and_a_failure(cluster, site):
    cluster.controller.sh("scontrol update nodename=n2 state=drain reason='bad fan'")
    cluster.hosts["n3"].sh("touch /etc/agent-2.0-start-fails")
    controller_boot = cluster.controller.out("cat /proc/sys/kernel/random/boot_id")
    known = site.network.known_hosts.read_text()
    plan = site.expect(0, "plan --update update.yml --live").json["units"]
    assert [(unit["name"], unit["nodes"]) for unit in plan] == [
        ("SU1", ["n1", "n2"]),
        ("SU2", ["n3", "n4"]),
        ("SU10", ["n5"]),
    ]
    assert plan[1]["partitions"]["gpu"] == {"nodes": 1, "of": 1, "percent": 100}

    with load.jobs_on(cluster.controller, ["n1", "n3", "n4", "n5"]) as jobs:
        site.kill_at(UPGRADE, "update", "SU1")
        assert site.expect(0, "status").json["phase"] == "interrupted"

        paused = site.expect(10, "compute resume")
        assert "n3: The service agent is not active." in said(paused)
        progress = paused.json["compute"]
        assert [progress[key] for key in ("done", "rolled_back", "pending")] == [["SU1"], ["SU2"], ["SU10"]]
        assert cluster.versions() == OLD | {"n1": "2.0", "n2": "2.0"}
        assert cluster.drained() == {"n2": "bad fan"}

        cluster.hosts["n3"].sh("rm /etc/agent-2.0-start-fails")
        before = len(site.steps())
        assert site.expect(0, "compute resume").json["phase"] == "complete"
        assert {unit for unit, _ in site.steps()[before:]} == {"SU2", "SU10", None}

    assert cluster.versions() == NEW
    assert cluster.drained() == {"n2": "bad fan"}
    assert cluster.controller.out("cat /proc/sys/kernel/random/boot_id") == controller_boot
    assert {mac for _, _, body in cluster.openchami.writes for mac in body["macs"]} == {cluster.diskless.mac}

    assert {401, 502, "cut", "late"} <= set(cluster.openchami.met)
    keys = [
        each["patch"]["compute"].get("host_keys") for each in site.journal() if "compute" in each["patch"]
    ]
    (*_, last) = lines = [each["n4"] for each in keys if each]
    assert len(set(lines)) == 3  # the update, its rollback, and the update again
    assert last.split()[-1] in cluster.diskless.out("cat /etc/ssh/ssh_host_ed25519_key.pub")
    assert (site.folder / "state/known_hosts").read_text() == f"{last}\n"
    assert site.network.known_hosts.read_text() == known

    def own(job, windows):
        return [(start, end) for unit, start, end in windows if unit == LAYOUT[job.node][1]]

    held, changing = spans(site, "drain", "release"), spans(site, "update", "test")
    assert not [
        job for job in jobs for start, end in own(job, changing) if job.started < end and job.ended > start
    ]
    free = [
        job
        for job in jobs
        if all(job.started < start or job.submitted > end for start, end in own(job, held))
    ]
    for unit, start, end in held:
        others = {node for node in ("n1", "n3", "n4", "n5") if LAYOUT[node][1] != unit}
        assert {job.node for job in free if start < job.started < end} == others
    delay = max(job.started - job.submitted for job in free)
    print(
        f"{len(jobs)} jobs, none lost. The {len(free)} outside the SU in hand started within {delay:.1f} s."
    )

    assert any((site.folder / "state/artifacts").iterdir())
    report = json.loads((site.folder / site.expect(0, "accept").json["report"]).read_text())
    assert report["results"] == {"oim": "not-run", "compute": "complete"}
    assert "/new/image" in report["make_permanent"][0]
    assert not (site.folder / "state/artifacts").exists()
    written = [
        path for folder in ("state", "logs") for path in (site.folder / folder).rglob("*") if path.is_file()
    ]
    assert not [path for path in written if openchami.TOKEN in path.read_text()]


@slow
def test_what_stops_before_any_change(cluster, site):
    manifest, writes = cluster.manifest(), len(cluster.openchami.writes)
    assert site.expect(0, f"{UPGRADE} --dry-run").json["dry_run"]

    site.sign(manifest | {"groups": {DISKLESS: manifest["groups"][DISK]}})
    assert "n4: It is diskless" in said(site.expect(3, UPGRADE))

    site.sign(manifest)
    cluster.hosts["n5"].sh("dpkg --purge agent")
    assert "n5: Unsupported path: agent is absent, not 1.0" in said(site.expect(3, UPGRADE))

    cluster.configure(LAYOUT | {"n1": (DISKLESS, "SU1")})
    assert f"in the group {DISKLESS}" in said(site.expect(2, UPGRADE))
    assert (site.journal(), cluster.drained(), len(cluster.openchami.writes)) == ([], {}, writes)


@slow
def test_gates_deadline_and_requeue(cluster, site):
    flag = site.folder / "storage-is-down"
    settings = {"drain_seconds": 3, "readiness": [f"test ! -e {flag}"]}
    cluster.only(DISK, **settings)
    sbatch = "cd /tmp; sbatch --parsable -o /dev/null -w {} {} --wrap 'sleep 900'"
    movable, fixed = (
        cluster.controller.out(sbatch.format(*each)) for each in [("n1", "--requeue"), ("n2", "--no-requeue")]
    )
    flag.touch()
    assert "compute.readiness[0] exited with 1" in said(site.expect(10, f"{UPGRADE} --stop-after SU1"))
    assert cluster.drained() == {}

    flag.unlink()
    waiting = said(site.expect(10, "compute resume"))
    assert f"job {movable} of root on n1" in waiting and f"job {fixed} of root on n2" in waiting
    assert (set(cluster.drained()), cluster.versions()) == ({"n1", "n2"}, OLD)

    cluster.configure(**settings | {"drain_seconds": 15, "running_jobs": "requeue"})
    waiting = said(site.expect(10, "compute resume"))
    assert f"job {movable} " not in waiting and f"job {fixed} " in waiting
    assert cluster.controller.out(f"squeue -ho %T -j {movable},{fixed} | sort").split() == [
        "PENDING",
        "RUNNING",
    ]

    cluster.controller.sh(f"scancel {movable} {fixed}")
    assert site.expect(0, "compute resume").json["compute"]["done"] == ["SU1"]

    cluster.configure(LAYOUT | {"n5": (DISK, "SU2")})
    assert "topology has changed" in said(site.expect(10, "compute resume"))
    assert site.expect(0, "compute resume --refresh-topology").json["compute"]["done"] == ["SU1", "SU2"]
    assert site.expect(0, "compute rollback --all").json["phase"] == "rolled-back"
    assert (cluster.drained(), cluster.versions()) == ({}, OLD)


@slow
def test_a_failed_rollback_and_a_dead_node(cluster, site):
    cluster.only(DISK)
    cluster.hosts["n1"].sh("touch /etc/agent-1.0-job-fails /etc/agent-2.0-job-fails")
    failed = site.expect(10, UPGRADE)
    assert "The rollback of SU1 failed at test. It stays drained" in said(failed)
    assert (set(cluster.drained()), failed.json["compute"]["rollback"]) == ({"n1", "n2"}, "failed")
    assert cluster.controller.out("scontrol show reservation") == "No reservations in the system"

    assert site.expect(10, "compute resume --exclude n1").json["compute"]["rolled_back"] == ["SU1"]
    cluster.configure(failure_budget=1)
    cluster.hosts["n3"].sh("systemctl kill --kill-whom=all ssh; systemctl stop ssh")
    try:
        assert set(site.expect(0, "compute resume").json["compute"]["left_out"]) == {"n1", "n3"}
    finally:
        cluster.hosts["n3"].sh("systemctl start ssh")
    assert set(cluster.drained()) == {"n1", "n3"}
    assert cluster.versions() == OLD | {"n2": "2.0", "n5": "2.0"}

    site.expect(0, "compute resume --unit SU2 --include n3")
    assert (set(cluster.drained()), cluster.versions()["n3"]) == ({"n1"}, "2.0")


@slow
def test_boot_service_with_a_hung_node_and_drift(cluster, site):
    stand_in, mac = cluster.openchami, cluster.diskless.mac
    stand_in.api, cluster.hangs = "boot-service", True
    cluster.only(
        DISKLESS,
        reboot_seconds=40,
        power_cycle=f'test "$*" = n4 && touch {site.folder}/power-button',
    )
    omnias = json.dumps(stand_in.configurations)
    assert "omnia-rollout-*" in site.expect(0, UPGRADE).json["make_permanent"][-1]
    assert cluster.versions()["n4"] == "2.0"

    cluster.hangs = False
    (ours,) = (each["spec"] for each in stand_in.configurations.values() if each["spec"].get("priority"))
    assert ours["macs"] == [mac]
    ours["params"] += " debug"
    assert "n4: Its boot assignment has drifted" in said(site.expect(10, "compute rollback --all"))
    ours["params"] = ours["params"].removesuffix(" debug")
    site.kill_at("compute resume", "reboot", "SU2")
    assert site.expect(0, "compute resume").json["phase"] == "rolled-back"
    assert (json.dumps(stand_in.configurations), cluster.versions(), cluster.drained()) == (omnias, OLD, {})


@slow
def test_sigkill_in_every_step(cluster, site):
    site.sign(cluster.manifest() | {"groups": {}, "nodes": {"n5": cluster.manifest()["groups"][DISK]}})
    cluster.controller.sh("cd /tmp; sbatch -o /dev/null -w n5 --wrap 'sleep 900'")
    assert wait.until(lambda: cluster.controller.out("squeue -ho %T") == "RUNNING", timeout=60)
    site.kill_at(UPGRADE, "gate", "SU10")
    for step in ("drain", "wait", "recheck", "update", "validate", "test", "release"):
        if step == "recheck":
            cluster.controller.sh("scancel --user root")
        site.kill_at("compute resume", step, "SU10", delay=0.6)
    assert site.expect(0, "compute resume").json["phase"] == "complete"
    assert (cluster.versions(), cluster.drained()) == (OLD | {"n5": "2.0"}, {})
    assert cluster.controller.out("scontrol show reservation") == "No reservations in the system"


@slow
def test_rpm_packages_and_a_sites_own_role(cluster, site):
    host, packages = cluster.hosts["n5"], {}
    for version in ("1", "2"):
        spec = f"Name: tool\nVersion: {version}\nRelease: 1\nSummary: x\nLicense: none\n"
        spec += "BuildArch: noarch\n%description\n%files\n"
        host.sh("cat >/tmp/tool.spec; rpmbuild -bb --define '_rpmdir /tmp' /tmp/tool.spec", input=spec)
        name = f"tool-{version}-1.noarch.rpm"
        run(
            "sh",
            "-c",
            'base64 -d >"$1"',
            "sh",
            site.folder / name,
            input=host.out(f"base64 /tmp/noarch/{name}"),
        )
        packages[version] = {"packages": [{"name": "tool", "version": f"{version}-1", "file": name}]}
    host.sh("rpm -i /tmp/noarch/tool-1-1.noarch.rpm")
    site.sign(
        cluster.manifest()
        | {"groups": {}, "nodes": {"n5": {"update": packages["2"], "rollback": packages["1"]}}}
    )
    site.expect(0, UPGRADE)
    assert host.out("rpm -q tool") == "tool-2-1.noarch"

    # This role does nothing, which validation must notice.
    files.write(site.folder / "roles/omnia_rollout_packages/tasks/main.yml", "[]\n")
    with (site.folder / "rollout.yml").open("a") as settings:
        settings.write("roles: roles\n")
    assert "tool is 2-1, not 1-1" in said(site.expect(10, "compute rollback --all"))
    shutil.rmtree(site.folder / "roles")
    site.expect(0, "compute resume")
    assert host.out("rpm -q tool") == "tool-1-1.noarch"
