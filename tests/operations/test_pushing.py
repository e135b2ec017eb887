"""`images push` from an export, with real skopeo and Debian's registry server on loopback."""

import asyncio
from types import SimpleNamespace

import pytest
from omnia_guest.configure.images import exporting, pushing
from omnia_guest.core.findings import Failure
from omnia_guest.inventory.site import Images

from tests.builder import registry


@pytest.mark.parametrize("variable", [None, "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_an_image_is_pushed_once_and_only_to_a_registry_that_is_trusted(tmp_path, monkeypatch, variable):
    digest = registry.write_archive(tmp_path / "a.tar")["amd64"]

    def push(**trust):
        # A stand-in for the run: an export needs no guest.
        site = SimpleNamespace(images=Images(repository=address, **trust), state=tmp_path / "state")
        run = SimpleNamespace(site=site, report=SimpleNamespace(more={}))
        asyncio.run(pushing.push(run, tmp_path, None))
        return run.report.more["images"][0]["result"]

    with registry.serving(tmp_path) as address:
        image = exporting.Exported(name=f"{address}/a:1", own=True, file="a.tar", digest=digest)
        listing = exporting.Listing(repository=address, images=[image])
        (tmp_path / exporting.LISTING).write_text(listing.model_dump_json())
        with pytest.raises(Failure, match="x509"):
            push()
        if variable:
            monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
        trust = {} if variable else {"ca": tmp_path / "ca.pem"}
        assert [push(**trust) for _ in range(2)] == ["pushed", "present"]
