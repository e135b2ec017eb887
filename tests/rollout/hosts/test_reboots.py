"""What a diskless node's reboot meets: host keys, a late cloud-init, and a token that has expired."""

import pytest

from tests.cluster.nodes import run
from tests.compatibility.released import released_code
from tests.rollout.hosts.compute import DISK, DISKLESS, OLD, UPGRADE
from tests.rollout.hosts.site import said

pytestmark = [pytest.mark.rollout, pytest.mark.slow]


def rolled_back(site):
    return any(each["patch"].get("compute", {}).get("heading") == "source" for each in site.journal())


def test_a_key_that_changes_with_no_reboot_of_ours_stops_the_run(cluster, site):
    cluster.only(DISKLESS, failure_budget=1)
    site.kill_at(UPGRADE, "validate", "SU2", delay=0)
    cluster.diskless.wait_for_cloud_init()
    cluster.diskless.change_key()
    stopped = site.expect(10, "compute resume")
    assert "Host key verification failed" in said(stopped)
    assert (rolled_back(site), stopped.json["compute"]["left_out"]) == (False, {})
    assert site.expect(0, "compute resume --new-host-key n4").json["compute"]["new_host_keys"] == ["n4"]

    # A boot that nobody ordered.
    cluster.diskless.drivers = "true"
    cluster.power_cycle()
    assert "Host key verification failed" in said(site.expect(10, "compute rollback --all"))
    site.expect(0, "compute resume --new-host-key n4")
    assert (cluster.versions(), cluster.drained()) == (OLD, {})


def test_a_host_ca_stays_strict(cluster, site, tmp_path):
    node, known = cluster.diskless, site.network.known_hosts
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "ca")
    (tmp_path / "host.pub").write_text(node.out("cat /etc/ssh/ssh_host_ed25519_key.pub"))
    run("ssh-keygen", "-s", tmp_path / "ca", "-h", "-I", "n4", "-n", node.address, tmp_path / "host.pub")
    node.sh(
        "cd /etc/ssh; cat >cert; echo HostCertificate $PWD/cert >sshd_config.d/c.conf; systemctl restart ssh",
        input=(tmp_path / "host-cert.pub").read_text(),
    )
    others = [line for line in known.read_text().splitlines(keepends=True) if line.split()[0] != node.address]
    known.write_text(
        "".join([*others, f"@cert-authority {node.address} {(tmp_path / 'ca.pub').read_text()}"])
    )
    try:
        cluster.only(DISKLESS, reboot_seconds=45)
        site.expect(10, UPGRADE)
        node.wait_for_cloud_init()
        assert "n4: Its host key has changed, and may not" in said(site.expect(10, "compute resume"))
        assert site.expect(2, "compute resume --new-host-key n4") and not rolled_back(site)
    finally:
        known.write_text("".join(others))


def test_fixed_keys_stay_strict(cluster, site):
    node = cluster.diskless
    cluster.only(DISKLESS, host_keys="fixed", reboot_seconds=45)
    node.drivers = "true"
    site.expect(10, UPGRADE)
    node.wait_for_cloud_init()
    assert "n4: Its host key has changed, and may not" in said(site.expect(10, "compute resume"))
    node.make_known()
    assert site.expect(0, "compute resume").json["compute"]["new_host_keys"] == []


@pytest.mark.parametrize(
    ("command", "limit", "words"),
    [
        ("sleep 9000", 20, "After 20 s, cloud-init's status is still running"),
        ("false", 600, "status is error"),
    ],
)
def test_a_cloud_init_that_never_ends_or_fails_is_the_nodes_fault(cluster, site, command, limit, words):
    cluster.only(DISKLESS, cloud_init_seconds=limit)
    cluster.diskless.drivers = "true"
    cluster.diskless.last = f"if grep -q /new/ /etc/cmdline; then {command}; fi"
    assert words in said(site.expect(10, UPGRADE))
    cluster.configure()  # with time enough for the old image, should the machine be slow
    site.expect(0, "compute rollback")
    assert (rolled_back(site), cluster.versions(), cluster.drained()) == (True, OLD, {})


def test_a_token_that_expires_with_no_command_pauses_and_a_new_one_goes_on(cluster, site):
    gateway = cluster.openchami
    gateway.api, gateway.token_lasts = "boot-service", None
    cluster.only(DISKLESS)
    site.amend(openchami={"token_command": None})
    gateway.fail_writes += [401]
    assert "gave 401" in said(paused := site.expect(10, UPGRADE))
    assert (paused.json["compute"]["step"], rolled_back(site)) == ("update", False)

    gateway.expire()
    assert "gave 401" in said(site.expect(10, "compute resume"))
    (site.folder / "token").write_text(gateway.token)
    assert site.expect(0, "compute resume").json["phase"] == "complete" and not rolled_back(site)
    site.expect(0, "accept")
    assert [each["metadata"]["name"] for each in gateway.configurations.values()] == [DISK, DISKLESS]
    assert "/new/image" in gateway.boots(cluster.diskless.mac)["params"]


@pytest.mark.parametrize("killed", [True, False], ids=["killed in its reboot", "failed with its rollback"])
def test_a_rollout_that_the_first_release_began_is_finished(cluster, site, tmp_path, killed):
    gateway = cluster.openchami
    gateway.token_lasts = gateway.restarts_every = None
    cluster.only(DISKLESS, reboot_seconds=30)
    site.amend(openchami={"token_command": None})
    site.env = {"PYTHONPATH": str(released_code(tmp_path).parent)}
    try:
        if killed:
            site.kill_at(UPGRADE, "reboot", "SU2", delay=15)
        else:
            assert "The rollback of SU2 failed at reboot" in said(site.expect(10, UPGRADE))
    finally:
        site.env = {}
    assert "rebooting" not in site.journal()[0]["patch"]["compute"]  # so it was the earlier code
    cluster.configure()
    if not killed:
        assert site.expect(10, "compute resume").json["compute"]["rolled_back"] == ["SU2"]
    assert site.expect(0, "compute resume").json["phase"] == "complete"
    assert (cluster.versions()["n4"], cluster.drained()) == ("2.0", {})
