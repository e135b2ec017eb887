"""Two real builds: one with all that a site can add, and one that must give the same bytes elsewhere."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from omnia_guest.builder import candidate, kubernetes
from omnia_guest.builder.rootfs import guest_tools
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


@pytest.fixture(scope="module")
def root(site):
    lock = site / "candidate" / layout.LOCK
    return candidate.rootfs(candidate.BuildSettings(lock=lock, offline=True, elements=(site / "site-tools",)))


def inside(root, *argv):
    """Run a program of a tree, with a network of its own."""
    env = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin", "HOME": "/root", "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.check_output(["unshare", "--net", "chroot", root, *argv], env=env, text=True)


def unpacked(root, key, to):
    """An image's files, from layers that must be what its configuration says."""
    home = root / kubernetes.IMAGES / key

    def blob(descriptor):
        return home / "blobs" / descriptor["digest"].replace(":", "/")

    manifest = json.loads(blob(json.loads((home / "index.json").read_text())["manifests"][0]).read_text())
    digests = json.loads(blob(manifest["config"]).read_text())["rootfs"]["diff_ids"]
    for layer, digest in zip(manifest["layers"], digests, strict=True):
        assert layer["mediaType"].endswith("tar+zstd")
        guest_tools.zstd(root, "--decompress", "--force", blob(layer), "-o", to / "layer.tar")
        assert f"sha256:{files.sha256(to / 'layer.tar')}" == digest
        subprocess.run(["tar", "-xf", "layer.tar"], cwd=to, check=True)
    return to


def test_root_has_what_omnia_calls_also_beside_a_sites_own_kubernetes(site, root):
    features = json.loads((root / "etc/omnia-guest/guest.json").read_text())["features"]
    assert features == ["helm", "nfs", "iptables-proxy", "omnia-tools"]
    version = f"v{pins.load().helm.version}"
    assert inside(root, "helm", "version", "--short").startswith(version)
    assert f"pkg:golang/helm.sh/helm/v3@{version}" in (site / "candidate" / layout.COMPONENTS).read_text()
    assert (root / "root/.kube/config").readlink() == Path("/etc/kubernetes/admin.conf")
    inside(root, "python3", "-c", "import jsonpatch, kubernetes, pymysql, requests, yaml")
    inside(root, "sh", "-ec", "mount.nfs -V; ping -V; jq -V; make -v; sshpass -V; openssl version")
    assert all((root / "usr/lib/git-core" / name).exists() for name in ("git", "git-remote-https"))
    modules = {path.name.partition(".")[0] for path in (root / "usr/lib/modules").rglob("*.ko*")}
    assert modules >= {"nfs", "nfsv3", "nfsv4", "bonding", "8021q", "ipip", "nft_compat", "xt_statistic"}


def test_nothing_of_nfs_starts_at_boot(root):
    wanted = [
        path.name for top in ("etc", "usr/lib") for path in root.glob(f"{top}/systemd/system/*.wants/*")
    ]
    assert "ssh.service" in wanted
    assert [name for name in wanted if "nfs" in name or "rpc" in name] == []
    assert (root / "etc/systemd/system-generators/rpc-pipefs-generator").readlink() == Path("/dev/null")


@pytest.mark.parametrize("family", ["iptables", "ip6tables"])
def test_kube_proxys_image_can_load_the_rules_of_its_iptables_mode(root, tmp_path, family):
    rules = (
        "-m comment --comment a -m statistic --mode random --probability 0.5 -j MARK --or-mark 0x4000",
        "-m addrtype --dst-type LOCAL -m conntrack --ctstate NEW -m recent --name a --set",
        "-p tcp -m tcp --dport 80 -j DNAT --to-destination :8080",
    )
    text = "".join(f"-A OUTPUT {rule}\n" for rule in rules)
    files.write(tmp_path / "rules", f"*nat\n{text}-A POSTROUTING -j MASQUERADE --random-fully\nCOMMIT\n")
    image = unpacked(root, "kube-proxy", tmp_path)
    script = f'chroot "$1" /usr/sbin/{family}-restore <"$1/rules" && chroot "$1" /usr/sbin/{family}-save'
    saved = subprocess.check_output(["unshare", "--net", "sh", "-c", script, "sh", image], text=True)
    assert saved.count("\n-A ") == len(rules) + 1
    assert inside(image, "nft", "--version").startswith("nftables")


def test_etcds_image_has_etcdctl(root, tmp_path):
    assert inside(unpacked(root, "etcd", tmp_path), "etcdctl", "version").startswith("etcdctl version")


def test_what_the_site_added_is_in_the_guest_the_lock_the_provenance_and_the_sbom(site, root):
    lock = site / "candidate" / layout.LOCK
    guest = json.loads((root / "etc/omnia-guest/guest.json").read_text())
    assert (guest["kubernetes_version"], guest["images"]["tool"]) == ("1.33.4", ADDED)
    assert guest["images"]["coredns"] == "images.omnia-guest.invalid/coredns:v1.12.1"
    assert "sshd_config.d" in (root / "etc/site.tree").read_text()
    assert [each["name"] for each in json.loads(lock.read_text())["conda"]] == ["kubernetes-helm"]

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
