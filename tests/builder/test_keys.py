"""Each kind of input reruns exactly the stages that follow it."""

import ast
import shutil
from pathlib import Path

import pytest
from omnia_guest.builder import elements, inputs, pins, pipeline
from omnia_guest.builder.lock import Blob, DebianPackage, Image, Lock, Program
from omnia_guest.profiles import catalog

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
        ("run-elements.sh", ALL),
        ("oci.py", FROM_KUBERNETES),
        ("disk.py", ROOT),
        ("upkeep.py", set()),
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


@pytest.mark.parametrize("listed", [pipeline._BASE_CODE, pipeline._KUBERNETES_CODE])
def test_a_stages_key_covers_the_modules_that_it_imports(listed):
    # These only hand over files by digest, or describe inputs that the key holds by value.
    neutral = {"cache", "debian", "download", "lock", "pool", "settings"}
    here = Path(pipeline.__file__).parent
    nodes = (
        n for name in listed if name.endswith(".py") for n in ast.walk(ast.parse((here / name).read_text()))
    )
    imports = (node for node in nodes if isinstance(node, ast.ImportFrom) and node.level == 1)
    used = {node.module or alias.name for node in imports for alias in node.names}
    assert {f"{name}.py" for name in used - neutral} <= set(listed)
