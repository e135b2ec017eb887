"""Two real builds: one with all that a site can add, and one that must give the same bytes elsewhere."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from omnia_guest.builder import candidate
from omnia_guest.builder.sources import bundled, conda, pins
from omnia_guest.core import files
from omnia_guest.evidence import layout
from omnia_guest.evidence.signing import bundle, keys
from omnia_guest.evidence.signing.trust import load_trust
from omnia_guest.evidence.statements import provenance

from tests.builder import registry
from tests.support import run_cli

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.geteuid() != 0, reason="builds a disk")]
ADDED = "registry.example/site/tool:v1"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with a build file, what that names, and the candidate built from it."""
    home = tmp_path_factory.mktemp("site")
    files.write(home / "site-tools/package-installs.yaml", "tree:\n")
    files.write(home / "site-tools/static/etc/site.conf", "ours\n")
    files.write(home / "site-tools/install.d/60-site", "#!/bin/sh\ntree -d /etc/ssh >/etc/site.tree\n")
    registry.write_archive(home / "tool.tar")
    for package in pins.kubernetes("1.33"):
        conda.extract(package, home / package.name)
    found = {name: next(home.glob(f"kubernetes-*/bin/{name}")) for name in bundled.PROGRAMS}
    programs = {name: {"file": str(path), "sha256": files.sha256(path)} for name, path in found.items()}
    programs["kubelet"]["url"] = Path(programs["kubelet"].pop("file")).as_uri()
    keys.generate(home / "build.key")
    with registry.serving(tmp_path_factory.mktemp("registry")) as address:
        registry.write_archive(home / "dns.tar", {"coredns": b"a stand-in, never run"})
        digest = registry.push(home / "dns.tar", f"{address}/coredns:v1.12.1", "--format", "v2s2")
        images = {
            "tool": {"archive": "tool.tar", "name": ADDED},
            "coredns": {"reference": f"{address}/coredns:v1.12.1@{digest}", "insecure": True},
        }
        kubernetes = {"version": "1.33.4", "programs": programs}
        files.write_json(home / "build.yml", {"kubernetes": kubernetes, "images": images})
        options = [
            "--config",
            home / "build.yml",
            "--element",
            home / "site-tools",
            "--key",
            home / "build.key",
        ]
        built = run_cli("release", "build", "--out", home / "candidate", *options)
    assert built.code == 0, built.err
    return home


def test_what_the_site_added_is_in_the_guest_the_lock_the_provenance_and_the_sbom(site):
    lock = site / "candidate" / layout.LOCK
    root = candidate.rootfs(candidate.BuildSettings(lock=lock, offline=True, elements=(site / "site-tools",)))
    guest = json.loads((root / "etc/omnia-guest/guest.json").read_text())
    assert (guest["kubernetes_version"], guest["images"]["tool"]) == ("1.33.4", ADDED)
    assert guest["images"]["coredns"] == "images.omnia-guest.invalid/coredns:v1.12.1"
    assert "sshd_config.d" in (root / "etc/site.tree").read_text()
    assert json.loads(lock.read_text())["conda"] == []

    trust = load_trust(key=site / "build.pub", trust=None)
    signed = bundle.read(site / "candidate" / layout.PROVENANCE, provenance.PREDICATE_TYPE, trust, "build")
    names = {
        each["name"].partition("@")[0] for each in signed.predicate["buildDefinition"]["resolvedDependencies"]
    }
    assert names >= {"element/site-tools", "pkg:deb/debian/tree", "pkg:oci/tool", "pkg:generic/kubelet"}
    sbom = json.loads((site / "candidate/evidence/sbom.cdx.json").read_text())
    listed = {each.get("purl", "").partition("@")[0] for each in sbom["components"]}
    assert listed >= {"pkg:deb/debian/tree", "pkg:oci/tool", "pkg:oci/coredns"}


def test_an_installed_wheel_reproduces_it_from_an_exported_pool_with_no_network(site, tmp_path):
    exported = run_cli(
        "release", "pool", "export", "--lock", site / "candidate/lock.json", "--out", tmp_path / "p"
    )
    assert exported.code == 0, exported.err
    ignored = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info")
    source = shutil.copytree(Path(__file__).parents[2], tmp_path / "source", ignore=ignored)
    install = ["install", "--quiet", "--no-deps", "--no-compile", "--target", tmp_path / "wheel", source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    shutil.rmtree(source)

    env = {"PYTHONPATH": str(tmp_path / "wheel"), "OMNIA_GUEST_CACHE": str(tmp_path / "another cache")}
    env |= {"LC_ALL": "POSIX", "LANG": "de_DE.ISO-8859-1", "TZ": "Asia/Tokyo"}
    elsewhere = ["unshare", "--net", "--uts", "sh", "-c", 'umask 077; hostname other; exec "$@"', "sh"]

    def run(*argv):
        return subprocess.check_output([*elsewhere, *argv], env=os.environ | env, cwd=tmp_path, text=True)

    where = run(
        sys.executable, "-c", "from omnia_guest.builder.rootfs import elements; print(elements.BUNDLED)"
    )
    assert Path(where.strip()).is_relative_to(tmp_path / "wheel")
    release = tmp_path / "wheel/bin/omnia-release"
    run(release, "pool", "import", "p")
    options = ["--key", site / "build.pub", "--element", site / "site-tools", "--offline", "--out", "again"]
    assert json.loads(run(release, "reproduce", site / "candidate", *options, "--json"))["reproduced"]
    for name in (layout.qcow2("0.0.0"), layout.raw("0.0.0"), layout.SEED):
        assert files.sha256(tmp_path / "again" / name) == files.sha256(site / "candidate" / name)
