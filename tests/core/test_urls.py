"""A URL's secret reaches its server, and nothing else."""

import copy
import json

import pytest
from omnia_guest.core import network, telemetry
from omnia_guest.core.secrets import Url, redact

from tests import web
from tests.web import FORMS, NO_SCHEME, SECRET


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv("NO_PROXY", raising=False)


@pytest.mark.parametrize("form", [*FORMS, *NO_SCHEME, f"https://HOST/a?t={SECRET}", f"https://HOST?{SECRET}"])
def test_no_way_to_print_it_shows_the_secret(form):
    url = Url(form.replace("HOST", "host.example"))
    said = [str(url), repr(url), f"{url:s}", json.dumps(url), "".join(["at ", url]), url / "below", url.path]
    assert SECRET not in str(said) and url.host == "host.example"
    assert SECRET in copy.deepcopy(url).reveal()


@pytest.mark.parametrize("form", [*FORMS, *NO_SCHEME])
def test_in_another_programs_words_it_is_masked_and_the_host_stays(form):
    said = redact(f"E: cannot get '{form.replace('HOST', 'host.example:80')}': refused")
    assert SECRET not in said and "host.example:80" in said and said.endswith("': refused")


@pytest.mark.parametrize(
    "text",
    [
        "https://host.example:8443/tool@1.2/file?arch=x86_64&keyboard=us",
        "qemu+ssh://root@host.example/system ops@host.example:22",
        f"docker://pause:3.10@sha256:{'0' * 64} pause:3.10@sha256:{'0' * 64}",
        "UPID:pve1:0001:0002:0003:qmstart:100:lab@pve!qualify:",
        "root=live:http://10.0.0.1:9000/image video=HDMI-1:1024x768@60",
        '{"url":"http://host.example:80","mail":"ops@host.example"}',
    ],
)
def test_what_only_looks_like_a_login_is_left(text):
    assert redact(text) == text


@pytest.mark.parametrize("form", FORMS)
def test_telemetry_logs_in_and_a_refusal_is_a_warning_without_the_secret(form, tmp_path):
    with web.serving(tmp_path, wants=FORMS[form]) as server:
        targets = telemetry.Push(events_url=form.replace("HOST", server.host))
        assert telemetry.push(targets, ["{}"], "") == [] and len(server.asked) == 1
        server.wants = ("another:login", "")
        (warning,) = telemetry.push(targets, ["{}"], "")
    assert "401" in warning.message
    assert SECRET not in f"{warning} {targets!r} {targets.model_dump()} {targets.model_dump_json()}"


@pytest.mark.parametrize(
    ("exempt", "direct"),
    [
        *(
            (each, True)
            for each in ("corp.example", ".corp.example", "*.corp.example", "x, *", "CORP.example")
        ),
        ("mirror.corp.example:443", True),
        *((each, False) for each in ("", "orp.example", "mirror.corp.example:80", "10.0.0.0/8")),
    ],
)
def test_no_proxy_names_whole_domains(monkeypatch, exempt, direct):
    monkeypatch.setenv("https_proxy", "127.0.0.1:1")
    monkeypatch.setenv("no_proxy", exempt)
    assert (network._proxy_for(Url("https://mirror.corp.example/a")) is None) == direct


def test_plain_http_takes_the_proxy_and_an_exempt_server_never_sees_its_login(tmp_path, monkeypatch):
    (tmp_path / "folder").mkdir()  # asked for with no last slash, it is redirected
    with web.proxying(tmp_path) as (proxy, count), web.serving(tmp_path) as server:
        monkeypatch.setenv("http_proxy", f"http://staff:{SECRET}@{proxy}")
        for exempt in ("", f"other.example {server.host}"):
            monkeypatch.setenv("no_proxy", exempt)
            network.download(Url(f"http://{server.host}/folder"), list, limit=9999, seconds=60)
        assert (count(), len(server.asked)) == (2, 4)
    assert not any("Proxy-Authorization" in each.headers for each in server.asked)


@pytest.mark.parametrize("scheme", ["http", "file"])
def test_a_file_over_the_limit_is_refused_not_cut(tmp_path, scheme):
    (tmp_path / "a").write_text("12345")
    with web.serving(tmp_path) as server, pytest.raises(network.Unavailable, match="larger than 4 bytes"):
        url = f"http://{server.host}/a" if scheme == "http" else (tmp_path / "a").as_uri()
        network.download(Url(url), list, limit=4, seconds=60)
