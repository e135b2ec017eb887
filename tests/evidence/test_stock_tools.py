"""The real cosign and in-toto-verify must agree with us."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from omnia_guest.builder.contents import pinned
from omnia_guest.core import files
from omnia_guest.evidence import layout
from omnia_guest.evidence.signing import keys, supply_chain

from tests.evidence.making import not_scanned

QCOW2 = layout.qcow2("1.0.0")
SIGNED_BY = {
    "provenance": "build",
    "sbom": "build",
    "vulnerabilities": "build",
    "licences": "build",
    "record": "qualify",
}


@pytest.fixture(scope="module")
def cosign(tmp_path_factory):
    program, home = pinned.program(pinned.pins().cosign), tmp_path_factory.mktemp("home")

    def passes(path, key, digest):
        options = ["--insecure-ignore-tlog", "--digest", digest, "--digestAlg", "sha256"]
        argv = [
            program,
            "verify-blob-attestation",
            "--key",
            key.with_suffix(".pub"),
            "--bundle",
            path,
            *options,
        ]
        return subprocess.run(argv, capture_output=True, env={"HOME": str(home)}, timeout=120).returncode == 0

    return passes


def in_toto(team, release):
    options = ["--layout", layout.IN_TOTO_LAYOUT, "--link-dir", "evidence"]
    argv = [
        Path(sys.executable).with_name("in-toto-verify"),
        *options,
        "--verification-keys",
        team.folder / "release.pub",
    ]
    return subprocess.run(argv, cwd=release, capture_output=True, text=True, timeout=120)


def test_cosign_verifies_every_bundle_against_the_disk(production, cosign):
    team, release = production
    digest, passed = files.sha256(release / QCOW2), {}
    for path in release.glob("evidence/*.sigstore.json"):
        words = path.name.partition(".")[0].split("-")
        passed[path.name] = cosign(path, team.key(SIGNED_BY.get(words[0], words[-1])), digest)
    assert (len(passed), [name for name in passed if not passed[name]]) == (8, [])
    assert not cosign(release / layout.RELEASE, team.key("qualify"), digest)
    assert not cosign(release / layout.RELEASE, team.key("release"), "0" * 64)


def test_both_tools_take_ed25519_a_development_key_and_a_scan_that_did_not_run(team, cosign):
    for role in ("build", "release"):
        for path in team.folder.glob(f"{role}.*"):
            path.unlink()
        team.signers[role] = keys.generate(team.key(role), algorithm="ed25519", development=True)
    release = team.published(team.candidate(scanned=not_scanned()))
    assert cosign(release / layout.VULNERABILITIES, team.key("build"), files.sha256(release / QCOW2))
    assert cosign(release / layout.ATTEMPT_LOG, team.key("qualify"), files.sha256(release / QCOW2))
    assert in_toto(team, release).returncode == 0


def test_in_toto_verifies_four_steps_by_three_keys_and_changes_nothing(copy):
    team, release = copy
    steps = json.loads((release / layout.IN_TOTO_LAYOUT).read_text())["signed"]["steps"]
    assert [step["name"] for step in steps] == ["build", "inspect", "qualify", "publish"]
    assert len({key for step in steps for key in step["pubkeys"]}) == 3
    assert (in_toto(team, release).returncode, team.verify(release).code) == (0, 0)


@pytest.mark.parametrize("step", supply_chain.ROLES)
def test_in_toto_fails_if_a_step_saw_another_disk(copy, step):
    """The link is well signed, so only an artifact rule can refuse it."""
    team, release = copy
    (path,) = release.glob(f"evidence/{step}.*.link")
    signed = json.loads(path.read_text())["signed"]
    materials, products = (
        {name: "0" * 64 if name == QCOW2 else each["sha256"] for name, each in signed[part].items()}
        for part in ("materials", "products")
    )
    supply_chain.link(
        release, layout.EVIDENCE, step, materials, products, team.signers[supply_chain.ROLES[step]]
    )
    ran = in_toto(team, release)
    assert (ran.returncode, f"'DISALLOW {QCOW2}' matched" in ran.stderr) == (1, True), ran.stderr


def test_publish_refuses_a_disk_that_changed_after_its_inspection(team):
    def change_disk(folder):
        (folder / QCOW2).write_text("changed")
        for name in (layout.SBOM, layout.LICENCES, layout.VULNERABILITIES):
            (folder / name).unlink()

    ran = team.publish(team.candidate(fill=change_disk))
    assert (ran.code, "root.layout does not hold" in ran.errors[0]["message"]) == (3, True)
