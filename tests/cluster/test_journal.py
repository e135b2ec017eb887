"""A crash's last words are read from the journal, though journald got to them late or not yet."""

import asyncio
import tarfile

import pytest
from omnia_guest.configure import workflow
from omnia_guest.core.findings import Failure

from tests.cluster.nodes import Network
from tests.cluster.site import Site, paced

pytestmark = pytest.mark.cluster
JOURNALD = "systemctl kill --kill-whom=main systemd-journald --signal"
# journald stands still until someone asks it to catch up.
BEHIND = f"""\
systemd-run sh -c 'until pgrep -f "^journalctl --sync"; do sleep 0.1; done; {JOURNALD} CONT'
{JOURNALD} STOP
"""


@pytest.fixture(scope="module")
def node(tree):
    with Network(tree) as network:
        yield network.add("kcp1")[0]


@pytest.fixture
def site(node):
    yield Site(node.network, [node])
    node.sh(f"{JOURNALD} CONT")


def crash(node, unit, script):
    assert node.sh(f"systemd-run --wait --unit {unit} sh -c '{script}; exit 3'", check=False).returncode == 3


def journals(site, tmp_path):
    site.ok("support-bundle", "--out", tmp_path / "bundle.tgz")
    with tarfile.open(tmp_path / "bundle.tgz") as archive:
        logs = [each for each in archive if "/journal/" in each.name]
        return {each.name.rpartition("/")[2]: archive.extractfile(each).read().decode() for each in logs}


# The words are put together as they are said, as systemd logs each command line too.
def test_lines_that_journald_has_yet_to_write_are_in_the_bundle(site, node, tmp_path):
    node.sh(BEHIND)
    crash(node, "cloud-brief", "echo unwritten   words")
    assert "unwritten words" in journals(site, tmp_path)["cloud.log"]


def test_lines_of_a_program_that_ended_before_journald_read_them_are_in_the_bundle(site, node, tmp_path):
    node.sh(f"{JOURNALD} STOP")
    crash(node, "brief", "logger -t Keepalived_vrrp named   words; logger -t script nameless   words")
    node.sh(f"{JOURNALD} CONT && journalctl --sync")
    node.sh("systemd-run --wait --unit payroll echo private   words")
    found = journals(site, tmp_path)
    assert "named words" in found["keepalived.log"] and "nameless words" in found["unattributed.log"]
    assert "nameless words" not in found["keepalived.log"] and "private words" not in "".join(found.values())


def test_a_wait_in_vain_quotes_what_the_kubelet_said_as_it_ended(site, node, monkeypatch):
    async def wait_in_vain(run):
        async with workflow.session(run):
            node.sh(BEHIND)
            crash(node, "brief-too", "logger -t kubelet dying   words")
            with pytest.raises(Failure, match="dying words"):
                await run.until(run.guests[0], "nothing", lambda: asyncio.sleep(0))

    monkeypatch.setattr(workflow, "validate", wait_in_vain)
    site.ok("validate", tuning=paced(start=0))
