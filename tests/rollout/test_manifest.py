"""Each refusal here comes before any host is reached: the desk has none."""

from pathlib import Path

import pytest
from omnia_guest.core.findings import Stage
from omnia_guest.evidence.signing import bundle, keys
from omnia_guest.evidence.signing.trust import Trust
from omnia_guest.rollout.update import signing
from omnia_guest.rollout.update.artifacts import Keep, Origin

from tests import web

UPGRADE = "compute upgrade --update update.yml"
SAMPLES = Path(__file__).parent / "samples"


def other_key(desk):
    keys.generate(desk.folder / "other.key")
    desk.run("sign update.yml --key other.key")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda desk: (desk.folder / "update.yml.sigstore.json").unlink(), "is not signed"),
        (other_key, "not signed by a key trusted"),
        (
            lambda desk: desk.write("update.yml", Path("update.yml").read_text() + "#"),
            "changed since it was signed",
        ),
        (
            lambda desk: desk.write("agent_2.deb", "other"),
            "agent_2.deb is not the file that the manifest pins",
        ),
        (
            lambda desk: desk.write("agent_1.deb", "other"),
            "agent_1.deb is not the file that the manifest pins",
        ),
        (lambda desk: (desk.folder / "agent_1.deb").unlink(), "Cannot read the artifact agent_1.deb"),
    ],
)
def test_an_unsigned_changed_or_missing_artifact_stops_the_run(desk, spoil, words):
    assert desk.sign().code == 0
    spoil(desk)
    ran = desk.run(UPGRADE)
    assert (ran.code, desk.run("status").json["phase"]) == (3, "none")
    assert words in ran.errors[0]["message"]


def state(source, target, **migration):
    return {
        "state": {
            "source_reads": source,
            "target_reads": target,
            **({"migration": migration} if migration else {}),
        }
    }


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (lambda change: {"target": "1"}, "the same version"),
        (lambda change: {"groups": {}}, "changes nothing"),
        (lambda change: {"nodes": {"n1": {"update": change["update"]}}}, "rollback artifacts are missing"),
        (
            lambda change: {"nodes": {"n1": change | {"rollback": {"remove": "x"}}}},
            "do not both cover agent, x",
        ),
        (lambda change: {"oim": change}, "which state versions"),
        (lambda change: state(1, 2), "read by both sides"),
        (lambda change: state(1, [1, 2], to=2), "this migration is irreversible"),
        (lambda change: state([1, 2], [1, 2], to=2, irreversible=True), "yet the source reads"),
        (lambda change: state([1, 2], [1], to=2), "The target does not read"),
    ],
)
def test_an_unsupported_path_is_not_signed(desk, changes, words):
    ran = desk.sign(**changes(desk.change()))
    assert ran.code == 3 and words in ran.errors[0]["message"]
    assert not (desk.folder / "update.yml.sigstore.json").exists()


def test_a_digest_that_is_written_down_must_hold(desk):
    change = desk.change()
    change["update"]["packages"][0]["sha256"] = "0" * 63 + "a"
    assert desk.sign(nodes={"n1": change}).errors[0]["expected"] == "0" * 63 + "a"


@pytest.mark.parametrize("form", [*web.FORMS, *web.NO_SCHEME])
@pytest.mark.parametrize("key", ["image", "params"])
def test_a_credential_in_a_url_is_refused_and_not_shown(desk, form, key):
    boot = dict.fromkeys(("kernel", "initrd", "image"), "http://127.0.0.1:1/x")
    side = {"boot": boot | {key: "conf=" * (key == "params") + form.replace("HOST", "127.0.0.1:1")}}
    ran = desk.sign(nodes={"n1": {"update": side, "rollback": side}})
    assert ran.code == 2 and "credential" in ran.errors[0]["message"]
    assert web.SECRET not in ran.out + ran.err and not Path("update.yml.sigstore.json").exists()


def test_a_manifest_that_was_signed_with_a_token_still_opens_for_its_rollback(desk):
    side = {"boot": dict.fromkeys(("kernel", "initrd", "image"), "http://127.0.0.1:1/x?token=t")}
    manifest = {
        "name": "a",
        "source": "1",
        "target": "2",
        "nodes": {"n1": {"update": side, "rollback": side}},
    }
    signer = keys.load_signer(Path("release.key"))
    bundle.write(Path("old"), bundle.Statement(signing.PREDICATE, {"manifest": "0" * 64}, manifest), signer)
    opened = signing.open_bundle(Path("old"), Trust.of_key(signer.public)).manifest
    assert opened.change("nodes.n1").rollback.boot.image.url == side["boot"]["image"]


def test_kept_copies_outlive_their_origin_and_are_checked_each_time(desk):
    desk.sign()
    update = signing.open_signed(Path("update.yml"), Trust.of_key(keys.load_public(Path("release.pub"))))
    keep, change = (
        Keep(desk.folder / "kept", Origin(desk.folder), update.digests),
        update.manifest.groups["slurm_node_x86_64"],
    )
    assert keep.verify([change]) == []
    (desk.folder / "agent_1.deb").unlink()
    assert keep.verify([change]) == []
    keep.path(change.rollback.packages[0]).write_text("other")
    assert [(each.stage, each.field) for each in keep.verify([change])] == [(Stage.ARTIFACT, "agent_1.deb")]


@pytest.mark.parametrize("addresses", [["127.0.0.2"], ["127.0.0.2", "127.0.0.2"]])
def test_a_one_vm_oim_is_refused_with_the_reason(desk, addresses):
    hosts = [{"name": f"oim{index}", "address": address} for index, address in enumerate(addresses)]
    desk.write("rollout.yml", {"oim": {"hosts": hosts, "endpoint": "https://127.0.0.2/"}})
    ran = desk.run("oim upgrade --update update.yml")
    assert ran.code == 8 and "no passive host" in ran.errors[0]["message"]


def test_the_first_format_still_opens():
    update = signing.open_signed(
        SAMPLES / "update.yml", Trust.of_key(keys.load_public(SAMPLES / "release.pub"))
    )
    assert update.manifest.change("groups.slurm_node_x86_64").update.versions == {"agent": "2"}
    assert signing.load_manifest(SAMPLES / "update.yml") == update.manifest
