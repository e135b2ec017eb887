import os
import subprocess
from datetime import UTC, datetime

import pytest
from omnia_guest.evidence import layout
from omnia_guest.evidence.signing import keys
from omnia_guest.evidence.statements import provenance
from omnia_guest.profiles import catalog
from omnia_guest.seed import nocloud

from tests.support import BUILD_ID


@pytest.fixture(autouse=True)
def own_state(tmp_path, monkeypatch):
    monkeypatch.setenv("OMNIA_GUEST_STATE", str(tmp_path / "state"))


@pytest.fixture
def signer(tmp_path):
    return keys.development_signer(tmp_path / "keys" / "release.key")


@pytest.fixture
def booting(tmp_path, signer):
    """Makes a signed candidate whose disk holds only this boot sector."""

    def make(sector):
        folder, raw = tmp_path / "candidate", tmp_path / "sector"
        catalog.export(folder / layout.PROFILES)
        nocloud.write_boot_seed(folder / layout.SEED)
        raw.write_bytes(sector)
        os.truncate(raw, 1 << 30)
        subprocess.run(
            ["qemu-img", "convert", "-fraw", "-Oqcow2", raw, folder / layout.qcow2("1")], check=True
        )
        build = provenance.Build("1", BUILD_ID, catalog.DEFAULT_PROFILE, "1.34.3", datetime.now(UTC), [], {})
        provenance.write(folder, build, signer)
        return folder

    return make


@pytest.fixture
def blank(booting):
    """Its disk is real but empty: QEMU starts, and finds nothing to boot."""
    return booting(b"")
