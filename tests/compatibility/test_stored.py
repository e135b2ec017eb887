"""What users stored with an earlier release still opens. The samples are never edited or made again."""

import json
import tarfile
from pathlib import Path

import pytest
from omnia_guest.builder import reproduce
from omnia_guest.builder.inputs import Inputs
from omnia_guest.builder.rootfs import elements
from omnia_guest.builder.sources import lock
from omnia_guest.configure.cluster import snapshots
from omnia_guest.configure.guests.observed import KubernetesState
from omnia_guest.configure.maintenance import etcd
from omnia_guest.evidence import layout
from omnia_guest.evidence.release import verify
from omnia_guest.evidence.signing import keys
from omnia_guest.evidence.signing.trust import Trust
from omnia_guest.inventory.load import load_site
from omnia_guest.seed.nodes import write_seeds

from tests.support import run_cli

STORED = Path(__file__).with_name("stored")


def unpacked(name, folder):
    with tarfile.open(STORED / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def stored(path):
    return json.loads(path.read_bytes())


def keeps(read, written):
    """Whether all that was written is in what was read. Fields may have been added."""
    if isinstance(written, dict):
        return all(key in read and keeps(read[key], value) for key, value in written.items())
    if isinstance(written, list):
        return len(read) == len(written) and all(map(keeps, read, written))
    return read == written


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = unpacked("release-0.1.0", tmp_path_factory.mktemp("stored"))
    trust, is_disk = Trust.of_key(keys.load_public(folder / "release.pub")), layout.is_disk
    with pytest.MonkeyPatch.context() as patch:  # the notices are left out, as the disks are
        patch.setattr(layout, "is_disk", lambda name: is_disk(name) or name == layout.NOTICES)
        return verify.verify_release(folder / "release", trust, disks=False), trust


def test_a_site_file_of_format_1_reads():
    ran = run_cli("guest", "inventory", "--site", STORED / "site-v1/site.yml", "--json")
    assert (ran.code, ran.json["cluster"]["vip"]) == (0, "192.0.2.10")
    assert [(node["hostname"], node["address"], node["mac"]) for node in ran.json["nodes"]] == [
        (f"kcp{n}", f"192.0.2.1{n}", f"52:54:00:00:02:1{n}") for n in (1, 2, 3)
    ]


def test_a_real_release_verifies_with_its_records_and_provenance_whole(published):
    release, _ = published
    assert (release.grade, release.kubernetes_version) == ("development", "1.34.3")
    assert (release.provenance.commit[:7], release.provenance.dirty) == ("31ac48b", False)
    assert [record.verdict for record in release.records] == ["qualified", "not-run"]
    written = [stored(path) for path in sorted(release.folder.glob("records/*/record.json"))]
    assert keeps([record.model_dump(mode="json") for record in release.records], written)


def test_a_real_lock_reads_whole(published):
    path = published[0].folder / layout.LOCK
    assert len((read := lock.load(path)).debian) > 200
    assert keeps(read.model_dump(mode="json"), stored(path))


def test_reproduce_names_the_commit_that_built_it_and_blames_no_locked_input(published):
    release, trust = published
    inputs = Inputs(lock.load(release.folder / layout.LOCK), elements.bundled(), [])
    (finding,) = reproduce._other_source(release, trust, inputs)
    assert "differs in: source" in finding.message and "pkg:" not in finding.message
    assert finding.fix.startswith("Check out 31ac48b")


@pytest.mark.parametrize(("format", "out"), [("nocloud", "state/seeds"), ("configdrive", "configdrive")])
def test_seeds_keep_their_identity_when_they_are_written_again(tmp_path, format, out):
    folder = unpacked("seeds-0.1.0", tmp_path)
    kept = [folder / "state/seeds/kcp1.identity.json", folder / out / "known_hosts"]
    before, identity = [path.read_bytes() for path in kept], stored(kept[0])
    old_iso = (folder / out / "kcp1.iso").read_bytes()
    seeds = write_seeds(load_site(folder / "site.yml").site, format, folder / out)
    assert (seeds.new, seeds.instance_ids) == ([], {"kcp1": identity["instance_id"]})
    assert [path.read_bytes() for path in kept] == before
    for text in (identity["instance_id"], identity["host_public_key"].split()[1]):
        assert text.encode() in old_iso and text.encode() in seeds.isos["kcp1"].read_bytes()


def test_a_nodes_claim_reads_whole(tmp_path):
    text = (unpacked("cluster-0.1.0", tmp_path) / "cluster/claim.json").read_text()
    claim = KubernetesState.model_construct(claim=text).read_claim()
    assert (claim.founder, claim.stage, claim.settings["node.address"]) == (True, "configured", "10.77.0.11")
    assert keeps(claim.model_dump(), json.loads(text))


def test_a_snapshot_and_its_keys_open_and_belong_together(tmp_path):
    snapshot = unpacked("cluster-0.1.0", tmp_path) / "cluster/snapshot.db"
    read = etcd._read_keys(etcd.Request(snapshot))
    assert keeps(read.model_dump(mode="json"), stored(snapshots.keys_beside(snapshot)))
    assert snapshots.is_whole(snapshot)
    assert snapshots.is_of(snapshot, read.files["/etc/kubernetes/pki/ca.crt"])
