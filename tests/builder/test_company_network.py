"""Each kind of download, with a real proxy and a server behind a private CA."""

import os
import shutil
import ssl
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from omnia_guest.builder import debian
from omnia_guest.builder.contents import advisories
from omnia_guest.builder.sources import conda, site_downloads, skopeo
from omnia_guest.builder.sources.buildfile import BuildFile, ImageSource
from omnia_guest.builder.sources.settings import BuildSettings
from omnia_guest.core import files, network, process
from omnia_guest.core.findings import Failure, Stage
from omnia_guest.rollout.update.artifacts import Origin
from omnia_guest.rollout.update.manifest import BootFile

from tests import tls, web
from tests.builder import registry
from tests.builder.test_debian import gpg, settings  # noqa: F401 (fixtures)

# skopeo never takes a proxy to 127.0.0.1, so the servers have an address in a namespace of the test's own.
ADDRESS = "10.99.0.1"
DATA = b"a file"
SHA256 = registry.sha256(DATA)


def apt(root, url):
    chosen = BuildSettings(mirror=f"{url}/main", security_mirror=f"{url}/security")
    packages = debian.resolve(["lib"], debian.mirrors(chosen))
    assert debian.fetch(packages, chosen)[1].read_text() == "lib 1.1~deb13"


def conda_forge(root, url):
    package = conda.CondaPackage(name="tool", version="1", build="0", sha256=SHA256, size=len(DATA))
    files.write(root / "conda-forge/linux-64" / package.filename, DATA)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONDA_CHANNEL_ALIAS", url)
        assert conda.fetch(package).read_bytes() == DATA


def feed(root, url):
    for name, ecosystem in advisories.ARCHIVES.items():
        affected = [{"package": {"ecosystem": ecosystem}}]
        record = {"id": name, "modified": "2026-01-01T00:00:00Z", "affected": affected}
        files.write_json(root / name / "all/record.json", record)
        shutil.make_archive(root / name / "all", "zip", root / name / "all")
    assert [each.advisories for each in advisories.fetch(url, root / "advisories")] == [1, 1]


def program(root, url):
    files.write(root / "kubeadm", DATA)
    source = {"url": f"{url}/kubeadm", "sha256": SHA256}
    (locked,) = site_downloads.lock_programs(BuildFile(kubernetes={"programs": {"kubeadm": source}}))
    assert locked.size == len(DATA)


def boot_file(root, url):
    files.write(root / "kernel", DATA)
    assert Origin(root).digest(BootFile(url=f"{url}/kernel")) == SHA256


def cached(folder, text):
    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


@pytest.fixture(autouse=True)
def _plain_host(monkeypatch):
    monkeypatch.setattr(network, "_PAUSES", ())
    for name in list(os.environ):
        if name.lower().endswith(("_proxy", "_ca_bundle")) or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def server_program():
    return registry.program()  # before the namespace, which has no way out


@pytest.fixture(params=[apt, conda_forge, feed, program, boot_file, skopeo.take])
def company(request, tmp_path, monkeypatch, cache_dir, settings, server_program, own_network):  # noqa: F811
    """`fetch` downloads one kind of thing afresh, and says whether that went through the proxy."""
    process.run(["ip", "address", "add", ADDRESS, "dev", "lo"], stage=Stage.PROVIDER, timeout=60)
    with ExitStack() as stack:
        proxy, count = stack.enter_context(web.proxying(tmp_path))
        if request.param is skopeo.take:
            monkeypatch.setattr(registry, "program", lambda: server_program)
            name = f"{stack.enter_context(registry.serving(tmp_path, ADDRESS))}/site/tool:v1"
            registry.write_archive(tmp_path / "a.tar")
            given = ("tool", ImageSource(reference=f"{name}@{registry.push(tmp_path / 'a.tar', name)}"))
        else:
            certificate = tls.issued(tmp_path / "server.pem", tmp_path / "ca.pem", ADDRESS)
            server = stack.enter_context(web.serving(tmp_path, certificate=certificate, address=ADDRESS))
            given = (tmp_path, f"https://{server.host}")

        def fetch(**variables):
            shutil.rmtree(cache_dir, ignore_errors=True)
            before = count()
            with pytest.MonkeyPatch.context() as patch:
                for name, value in variables.items():
                    patch.setenv(name, str(value))
                request.param(*given)
            return count() > before

        yield SimpleNamespace(fetch=fetch, ca=tmp_path / "ca.pem", proxy=f"staff:{web.SECRET}@{proxy}")


def test_the_proxy_variables_mean_the_same_to_each(company):
    proxy, dead = f"http://{company.proxy}", "http://127.0.0.1:1"
    through = [
        {"https_proxy": proxy},
        {"HTTPS_PROXY": company.proxy},
        {"https_proxy": proxy, "HTTPS_PROXY": dead},
        {"ALL_PROXY": proxy, "no_proxy": "10.98.0.0/16, other.example"},
    ]
    direct = [
        {"http_proxy": proxy},
        {"https_proxy": proxy, "NO_PROXY": f"other.example, {ADDRESS}"},
        {"HTTPS_PROXY": proxy, "no_proxy": "10.99.0.0/16"},
        {"https_proxy": proxy, "no_proxy": "*"},
    ]
    assert [each for each in through + direct if company.fetch(SSL_CERT_FILE=company.ca, **each)] == through


def test_each_trusts_the_hosts_store_and_no_stranger(company, tmp_path, monkeypatch):
    with pytest.raises(Failure, match=r"(?i)certificate"):
        company.fetch()
    files.write(tmp_path / "store/company.crt", company.ca.read_bytes())
    files.write(tmp_path / "store/a-damaged.crt", company.ca.read_text().replace("MII", "", 1))
    company.fetch(SSL_CERT_DIR=f"{tmp_path / 'main'}:{tmp_path / 'store'}")
    for wrong in ("typo", "ca.der"):
        (tmp_path / "ca.der").write_bytes(ssl.PEM_cert_to_DER_cert(company.ca.read_text()))
        with pytest.raises(Failure, match=rf"SSL_CERT_FILE names .*{wrong}"):
            company.fetch(SSL_CERT_FILE=tmp_path / wrong)
    monkeypatch.setattr(network, "_CA_FOLDER", str(tmp_path / "store"))
    company.fetch()


def test_a_proxys_password_is_in_no_error_and_no_cached_file(company, cache_dir):
    company.fetch(SSL_CERT_FILE=company.ca, https_proxy=company.proxy)
    assert not cached(cache_dir, company.proxy)
    with pytest.raises(Failure) as failed:
        company.fetch(SSL_CERT_FILE=company.ca, https_proxy=company.proxy.replace("@", "@wrong@"))
    assert web.SECRET not in str(failed.value.findings)


@pytest.mark.parametrize("kind", [apt, conda_forge, feed, program])
@pytest.mark.parametrize("form", [form for form, (login, _) in web.FORMS.items() if login])
def test_each_logs_in_as_its_url_says(kind, form, tmp_path, settings):  # noqa: F811
    with web.serving(tmp_path, wants=web.FORMS[form]) as server:
        kind(tmp_path, url := form.replace("HOST/a", server.host))
        assert not cached(tmp_path / "cache", web.FORMS[form][0]) + list(tmp_path.rglob("auth.conf"))
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        server.wants = ("another:login", "")
        with pytest.raises(Failure, match="401") as failed:
            kind(tmp_path, url)
    assert web.SECRET not in str(failed.value.findings)


def test_a_token_in_the_query_goes_with_each_file_below(tmp_path):
    with web.serving(tmp_path, wants=(None, "token=t")) as server:
        feed(tmp_path, f"http://{server.host}/?token=t")
