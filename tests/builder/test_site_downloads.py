"""A site's images and programs, with real skopeo and Debian's registry server."""

import json
import shutil
import subprocess

import pytest
from omnia_guest.builder.kubernetes import oci
from omnia_guest.builder.sources import buildfile, site_downloads
from omnia_guest.builder.sources.lock import Lock
from omnia_guest.builder.store import pool
from omnia_guest.core.findings import Failure, Stage

from tests.builder import registry

NAME = "registry.example/calico/node:v3"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    with registry.serving(folder) as address:
        yield address, folder / "ca.pem"


@pytest.fixture
def config(tmp_path):
    def load(**values):
        (tmp_path / "build.yml").write_text(json.dumps(values, default=str))
        return buildfile.load(tmp_path / "build.yml")

    return load


def lock_of(config):
    images, programs = site_downloads.lock_images(config, "1.34.3"), site_downloads.lock_programs(config)
    return Lock(epoch=1, kubernetes="1.34.3", debian=(), conda=(), images=images, programs=programs)


def test_an_archive_keeps_its_digest_and_a_replacement_takes_our_name(tmp_path, config):
    digests = registry.write_archive(tmp_path / "odd: name.tar", architectures=("arm64", "amd64"))
    source = {"archive": "odd: name.tar", "name": NAME}
    lock = lock_of(config(images=dict.fromkeys(("calico", "coredns", "kube-proxy"), source)))
    assert [(image.name, image.digest) for image in lock.images] == [
        (NAME, digests["amd64"]),
        ("images.omnia-guest.invalid/coredns:v3", digests["amd64"]),
        ("images.omnia-guest.invalid/kube-proxy:v1.34.3", digests["amd64"]),
    ]


@pytest.mark.parametrize("options", [["--all"], ["--format", "v2s2"]])
def test_a_reference_is_pulled_by_digest_into_a_layout_that_skopeo_reads(tmp_path, config, server, options):
    address, ca = server
    registry.write_archive(tmp_path / "a.tar", architectures=("arm64", "amd64"))
    digest = registry.push(tmp_path / "a.tar", f"{address}/site/tool:v1", *options)
    registry.write_archive(tmp_path / "a.tar", {"moved": b"the tag now names this"})
    registry.push(tmp_path / "a.tar", f"{address}/site/tool:v1")
    given = config(images={"tool": {"reference": f"{address}/site/tool:v1@{digest}", "ca": ca}})
    lock = lock_of(given)
    (image,) = lock.images
    assert (image.name, image.digest) == (f"{address}/site/tool:v1", digest)

    shutil.rmtree(pool.folder())
    with pytest.raises(Failure, match="missing from the package pool"):
        site_downloads.site_files(lock, given, offline=True)
    blobs = site_downloads.site_files(lock, given, offline=False)
    oci.write_layouts(tmp_path / "images", {"tool": (image.name, blobs)})
    shown = subprocess.check_output(["skopeo", "inspect", "--config", f"oci:{tmp_path}/images/tool"])
    assert json.loads(shown)["architecture"] == "amd64"
    assert registry.sha256(registry.tar({"hello": b"amd64"}, 0o755)) in shown.decode()


def test_a_registry_is_not_trusted_without_its_ca_and_a_wrong_digest_is_named(config, server):
    reference = f"{server[0]}/site/tool:v1@sha256:{'0' * 64}"
    with pytest.raises(Failure, match="certificate"):
        lock_of(config(images={"tool": {"reference": reference}}))
    with pytest.raises(Failure, match=r"Cannot read the image tool .*unknown"):
        lock_of(config(images={"tool": {"reference": reference, "insecure": True}}))


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda path: path.unlink(), "is not a file"),
        (lambda path: path.write_text("<html>"), "not an OCI archive"),
        (lambda path: path.write_bytes(path.read_bytes()[:2000]), "Cannot read the image"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b'"rootfs"', b'"ROOTFS"')), "(?i)digest"),
        (lambda path: registry.write_archive(path, architectures=["arm64"]), "linux/arm64"),
    ],
)
def test_a_wrong_archive_is_refused(tmp_path, config, damage, said):
    registry.write_archive(tmp_path / "a.tar")
    damage(tmp_path / "a.tar")
    with pytest.raises(Failure, match=said) as failed:
        lock_of(config(images={"calico": {"archive": "a.tar", "name": NAME}}))
    assert (failed.value.findings[0].stage, failed.value.findings[0].field) == (Stage.INPUT, "images.calico")


def test_a_changed_archive_changes_the_lock_breaks_its_pin_and_disagrees_with_the_old_lock(tmp_path, config):
    registry.write_archive(tmp_path / "a.tar")
    source = {"archive": "a.tar", "name": NAME}
    pinned = config(
        images={"calico": source | {"sha256": registry.sha256((tmp_path / "a.tar").read_bytes())}}
    )
    given, before = config(images={"calico": source}), lock_of(pinned)
    assert list(site_downloads.disagreements(before, given)) == []
    registry.write_archive(tmp_path / "a.tar", {"other": b""})
    assert lock_of(given) != before
    assert "calico is not the one" in next(site_downloads.disagreements(before, given))
    with pytest.raises(Failure, match="does not have the digest"):
        lock_of(pinned)


def test_programs_are_checked_and_then_need_only_the_pool(tmp_path, config):
    (tmp_path / "k 8%s.tar").write_bytes(b"good")
    with pytest.raises(Failure, match="does not have the digest"):
        lock_of(config(kubernetes={"archive": {"file": "k 8%s.tar", "sha256": "a" * 64}}))
    lock = lock_of(config(kubernetes={"archive": {"file": "k 8%s.tar", "sha256": registry.sha256(b"good")}}))
    (tmp_path / "k 8%s.tar").unlink()
    assert [
        path.read_bytes() for path in site_downloads.site_files(lock, config(), offline=True).values()
    ] == [b"good"]
