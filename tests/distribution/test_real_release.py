"""The life of a real release: `make release`'s, or OMNIA_GUEST_TEST_RELEASE with OMNIA_GUEST_TEST_KEY."""

import json

import asyncssh
import pytest
from omnia_guest.core import files
from omnia_guest.evidence.signing import keys

from tests.contents.feeds import advisory, feed
from tests.distribution.making import passed, refused, warned
from tests.inventory.files import SITE
from tests.support import KEY, RELEASE, run_cli

pytestmark = pytest.mark.skipif(not RELEASE.exists(), reason="needs a release: run `make release`")


def go(id, package, **named):
    record = advisory(id, "stdlib", "1.99.0", ecosystem="Go")
    record["affected"][0]["ecosystem_specific"] = {"imports": [{"path": package, **named}]}
    return record


def test_push_fetch_rescan_withdraw_and_no_seed(repository, pooled_scanner, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMNIA_GUEST_STATE", str(tmp_path / "state"))
    keys.generate(tmp_path / "next.key")  # the release's own may be in a token, or gone
    roles = dict.fromkeys(("build", "qualify", "release"), (str(KEY), "next.pub"))
    files.write(tmp_path / "trust.yml", json.dumps({"format": 1, "roles": roles}))
    trust = ("--trust", "trust.yml", "--json")
    signing = ("--key", "next.key", *trust)
    files.write(tmp_path / "site.yml", f"{SITE}release: release\ntrust: trust.yml\n")
    asyncssh.generate_private_key("ssh-ed25519").write_private_key("id")
    asyncssh.read_private_key("id").write_public_key("id.pub")

    def fetch(out, disk):
        return run_cli("guest", "fetch", f"{repository}:{version}", "--out", out, "--disk", disk, *trust)

    def attach(supplement):
        passed(run_cli("release", "push", "watched", repository, "--supplement", supplement, *trust))

    def seed():
        return run_cli("guest", "seed", "--ssh-identity", "id", "--json")

    version = passed(run_cli("release", "push", RELEASE, repository, "--json")).json["version"]
    passed(fetch("release", "qcow2"))
    assert len(passed(seed()).json["seeds"]) == 3

    passed(fetch("watched", "none"))
    database = feed(tmp_path, go("GO-0-1", "os", symbols=["OpenFile"]), go("GO-0-2", "os", goos=["windows"]))
    feed(tmp_path, advisory("DSA-0", "absent"))
    options = ("--advisories", database, "--offline", "--out", "rescan")
    scanned = refused(run_cli("release", "advisories", "scan", "watched", *options, *signing), 3, "GO-0-1")
    assert scanned.json["new"] == ["GO-0-1"]
    attach("rescan")
    assert passed(fetch("release", "qcow2")).json["newest_scan"]["new_blocking"] == ["GO-0-1"]
    assert warned(passed(seed()), "GO-0-1")

    passed(
        run_cli("release", "withdraw", "watched", "--reason", "It eats data.", "--out", "recall", *signing)
    )
    attach("recall")
    refused(fetch("release", "qcow2"), 3, "It eats data.")
    refused(seed(), 3, "It eats data.")
