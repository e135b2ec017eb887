import subprocess
from datetime import UTC, datetime

import pytest
from omnia_guest.builder import provenance as described
from omnia_guest.builder.inputs import Inputs
from omnia_guest.builder.sources.lock import DebianPackage, Lock
from omnia_guest.evidence import layout
from omnia_guest.evidence.signing import keys
from omnia_guest.evidence.signing.trust import Trust
from omnia_guest.evidence.statements import provenance


@pytest.mark.parametrize("dirty", [False, True])
def test_provenance_names_the_commit_and_each_input_by_digest(tmp_path, monkeypatch, dirty):
    def git(*words):
        argv = ["git", "-c", "user.name=a", "-c", "user.email=a@a.test", "-c", "commit.gpgsign=false", *words]
        return subprocess.run(argv, cwd=checkout, check=True, capture_output=True, text=True).stdout.strip()

    (checkout := tmp_path / "checkout").mkdir()
    git("init")
    git("commit", "--allow-empty", "-m", "a")
    if dirty:
        (checkout / "new").touch()
    monkeypatch.setattr(described, "__file__", str(checkout / "builder/provenance.py"))
    common = {
        "version": "1",
        "architecture": "amd64",
        "source_version": "1",
        "archive": "main",
        "path": "pool/a",
    }
    packages = [
        DebianPackage(name=name, source=name, essential=False, sha256=str(index) * 64, size=1, **common)
        for index, name in enumerate(("dosfstools", "e2fsprogs", "fdisk", "zstd"))
    ]
    inputs = Inputs(Lock(epoch=1, kubernetes="1.34.3", debian=packages, conda=[]), [], [])
    signer = keys.generate(tmp_path / "a.key")
    provenance.write(tmp_path / "out", described.describe(inputs, "1", datetime.now(UTC), {}), signer)

    _, read = provenance.read(tmp_path / "out" / layout.PROVENANCE, Trust.of_key(signer.public))
    assert (read.commit, read.dirty) == (git("rev-parse", "HEAD"), dirty)
    digests = {each["name"]: each["digest"]["sha256"] for each in read.inputs}
    assert digests["pkg:deb/debian/fdisk@1?arch=amd64"] == "2" * 64
    assert "profile/portable-x86-64@1.0.0" in digests
