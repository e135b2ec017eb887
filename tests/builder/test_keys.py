"""Each kind of input reruns exactly the stages that follow it."""

import shutil
from importlib.util import find_spec
from pathlib import Path

import grimp
import pytest
from omnia_guest.builder import debian, inputs, kubernetes, pipeline, reproduce
from omnia_guest.builder.rootfs import elements
from omnia_guest.builder.sources import pins
from omnia_guest.builder.sources.lock import Blob, DebianPackage, Image, Lock, Program
from omnia_guest.builder.store import code
from omnia_guest.profiles import catalog

FOLDER = Path(find_spec("omnia_guest.builder").origin).parent
A, B = "a" * 64, "b" * 64
ALL, FROM_KUBERNETES, ROOT = {"base", "kubernetes", "root"}, {"kubernetes", "root"}, {"root"}
BLOB = Blob(sha256=A, size=1)
BASH = DebianPackage(
    **dict.fromkeys(("name", "source"), "bash"),
    **dict.fromkeys(("version", "source_version"), "5"),
    **BLOB.model_dump(),
    architecture="amd64",
    archive="main",
    path="pool/bash.deb",
    essential=True,
)
IMAGE = Image(key="a", name="r.example/a:1", digest=f"sha256:{A}", manifest=BLOB, config=BLOB, layers=[BLOB])
LOCK = Lock(epoch=1, kubernetes="1.34.3", debian=[BASH], conda=pins.kubernetes("1.34"), images=[IMAGE])


def keys(lock=LOCK):
    return pipeline.keys(inputs.Inputs(lock, elements.bundled(), []))


def changed(before, after):
    return {name for name in before if before[name] != after[name]}


@pytest.mark.parametrize(
    ("update", "rerun"),
    [
        ({}, set()),
        ({"debian": (BASH.model_copy(update={"sha256": B}),)}, ALL),
        ({"epoch": 2}, ALL),
        ({"conda": pins.kubernetes("1.33")}, FROM_KUBERNETES),
        ({"programs": (Program(name="kubelet", sha256=A, size=1),)}, FROM_KUBERNETES),
        ({"images": (IMAGE.model_copy(update={"name": "r.example/a:2"}),)}, FROM_KUBERNETES),
        ({"images": (IMAGE.model_copy(update={"layers": (Blob(sha256=B, size=1),)}),)}, FROM_KUBERNETES),
        ({"elements": (inputs.Element(name="site", sha256=A),)}, ROOT),
    ],
)
def test_a_change_to_the_lock(update, rerun):
    assert changed(keys(), keys(LOCK.model_copy(update=update))) == rerun


@pytest.mark.parametrize(
    ("path", "change", "rerun"),
    [
        ("omnia-debian/dpkg.cfg", lambda path: path.write_text("#"), ALL),
        ("omnia-system/static/etc/hosts", lambda path: path.write_text("#"), ROOT),
        ("omnia-system/static/etc/hosts", lambda path: path.chmod(0o755), ROOT),
        ("omnia-system/static/etc/hosts", lambda path: path.rename(path.with_name("hosts2")), ROOT),
        ("omnia-system/static/etc/hosts", Path.unlink, ROOT),
        ("omnia-system/static/etc/hosts", Path.touch, set()),
    ],
)
def test_a_change_to_an_element(tmp_path, monkeypatch, path, change, rerun):
    before = keys()
    monkeypatch.setattr(elements, "BUNDLED", shutil.copytree(elements.BUNDLED, tmp_path / "elements"))
    change(elements.BUNDLED / path)
    assert changed(before, keys()) == rerun


@pytest.mark.parametrize(
    ("name", "rerun"),
    [
        ("rootfs/run-elements.sh", ALL),
        ("kubernetes/oci.py", FROM_KUBERNETES),
        ("image/disk.py", ROOT),
        ("store/pruning.py", set()),
        ("contents/sbom.py", set()),
        ("profiles/guest.py", ROOT),
    ],
)
def test_a_change_to_the_builder(monkeypatch, name, rerun):
    before = keys()
    assert name in inputs.source_digests()
    monkeypatch.setitem(inputs.source_digests(), name, A)
    assert changed(before, keys()) == rerun


def test_a_change_to_the_profile_or_to_diskimage_builder(monkeypatch):
    before, profile = keys(), catalog.profile().model_copy(update={"version": "9.0.0"})
    monkeypatch.setattr(catalog, "profile", lambda: profile)
    assert changed(before, keys()) == ROOT
    monkeypatch.setattr(pipeline, "version", lambda name: "99")
    assert changed(before, keys()) == ALL


@pytest.mark.parametrize(
    ("module", "stage"), [(debian, "base"), (kubernetes, "kubernetes"), (pipeline, "root")]
)
def test_a_stages_key_covers_every_module_that_it_imports_however_indirectly(monkeypatch, module, stage):
    used = grimp.build_graph("omnia_guest.builder", cache_dir=None).find_upstream_modules(module.__name__)
    assert len(used) > 5
    for name in (module.__name__, *used):
        before = keys()
        monkeypatch.setitem(code.source_digests(), str(Path(find_spec(name).origin).relative_to(FOLDER)), A)
        assert stage in changed(before, keys()), name


def test_every_file_at_any_depth_has_a_digest_and_each_script_or_table_has_a_user():
    present = {str(path.relative_to(FOLDER)) for path in FOLDER.rglob("*.*") if path.suffix != ".pyc"}
    assert code.source_digests().keys() == present | {"profiles/guest.py"}
    used = code.reached_from(reproduce.__name__)
    assert {name for name in present if not name.endswith(".py")} <= used.keys()


def test_a_new_file_in_a_new_folder_changes_the_build_id(monkeypatch):
    before = keys()
    monkeypatch.setitem(code.source_digests(), "new/deep/writer.py", A)
    assert changed(before, keys()) == ROOT
