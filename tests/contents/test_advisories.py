import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from omnia_guest.builder.contents import advisories

from tests.contents.feeds import advisory, feed, write_zip
from tests.support import run_cli

DEBIAN, GO = advisory("DSA-1", "util-linux", "2"), advisory("GO-1", "stdlib", "1.2.0", ecosystem="Go")


@pytest.fixture
def server(tmp_path):
    """A stand-in for OSV's feed, on loopback. `short` is how many bytes of each answer it withholds."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = tmp_path / "served" / self.path.lstrip("/")
            body = path.read_bytes() if path.is_file() else b""
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) - self.server.short])

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.short, made.url = 0, f"http://127.0.0.1:{made.server_port}"
        write_zip(tmp_path / "served/Debian/all.zip", [DEBIAN, advisory("DSA-2", "a", ecosystem="Debian:12")])
        write_zip(tmp_path / "served/Go/all.zip", [GO])
        threading.Thread(target=made.serve_forever, args=(0.05,), daemon=True).start()
        yield made
        made.shutdown()


def run(tmp_path, *arguments):
    return run_cli("release", "advisories", *arguments, "--advisories", tmp_path / "db", "--json")


def counts(ran):
    return {each["ecosystem"]: each["advisories"] for each in ran.json["databases"]}


def held(tmp_path):
    return {path: path.read_bytes() for path in (tmp_path / "db").rglob("*") if path.is_file()}


def test_fetch_stores_both_archives_and_says_that_they_are_partial(server, tmp_path):
    ran = run(tmp_path, "fetch", "--url", server.url)
    assert (ran.code, counts(ran)) == (0, {"Debian:13": 1, "Go": 1})
    assert ["a complete" in need for need in ran.json["missing"]] == [True, True]
    assert run(tmp_path, "status").json["databases"] == ran.json["databases"]


@pytest.mark.parametrize("fault", ["cut", "absent", "not a zip"])
def test_a_bad_download_leaves_the_database_as_it_was(server, tmp_path, monkeypatch, fault):
    monkeypatch.setattr("time.sleep", lambda _: None)  # between retries
    run(tmp_path, "import", feed(tmp_path, advisory("DSA-0", "old")))
    before, go = held(tmp_path), tmp_path / "served/Go/all.zip"
    if fault == "cut":
        server.short = 10
    elif fault == "absent":
        go.unlink()
    else:
        go.write_text("<html>Log in to the proxy</html>")
    assert (run(tmp_path, "fetch", "--url", server.url).code, held(tmp_path)) == (3, before)


def test_a_fetched_folder_crosses_an_air_gap_unchanged(server, tmp_path):
    fetched = run(tmp_path / "outside", "fetch", "--url", server.url)
    assert run(tmp_path, "import", tmp_path / "outside/db").json["databases"] == fetched.json["databases"]


def test_loose_records_are_imported_however_they_were_saved(tmp_path):
    (tmp_path / "loose").mkdir()
    newer = advisory("DSA-1", "util-linux", "3", age=0)
    for name, record, encoding in (("a", newer, "utf-8-sig"), ("b", DEBIAN, "utf-8"), ("c", GO, "utf-16")):
        (tmp_path / f"loose/{name}.json").write_text(json.dumps(record), encoding=encoding)
    ran = run(tmp_path, "import", tmp_path / "loose")
    assert (counts(ran), ran.json["databases"][0]["newest"]) == ({"Debian:13": 1, "Go": 1}, newer["modified"])


def test_age_comes_from_the_advisories_and_not_from_the_import(tmp_path):
    records = [
        advisory("DSA-1", "a", age=30),
        advisory("DSA-2", "a", age=-400),
        advisory("DSA-3", "a", withdrawn="2020-01-01T00:00:00Z"),
    ]
    ran = run(tmp_path, "import", write_zip(tmp_path / "all.zip", records))
    assert (counts(ran), ran.json["databases"][0]["newest"]) == ({"Debian:13": 2}, records[0]["modified"])
    assert any("at most 7 days old" in need for need in ran.json["missing"])


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"id": "X"}',
        json.dumps(DEBIAN)[:-5],
        json.dumps(DEBIAN | {"modified": "soon"}),
        "[" * 100_000,
    ],
    ids=lambda text: text[-12:],
)
def test_one_bad_record_refuses_the_whole_import(tmp_path, text):
    (tmp_path / "bad.json").write_text(text)
    ran = run(tmp_path, "import", write_zip(tmp_path / "all.zip", [DEBIAN]), tmp_path / "bad.json")
    assert (ran.code, "bad.json is not OSV data" in ran.errors[0]["message"], held(tmp_path)) == (2, True, {})


def test_an_import_with_nothing_of_ours_or_past_the_limit_is_refused(tmp_path, monkeypatch):
    other = write_zip(tmp_path / "other.zip", [advisory("PYSEC-1", "a", ecosystem="PyPI")])
    assert "no advisory for Debian or Go" in run(tmp_path, "import", other).errors[0]["message"]
    assert run(tmp_path, "import", tmp_path / "absent.zip").code == 2
    monkeypatch.setattr(advisories, "LARGEST_RECORD", 10)
    assert "limit" in run(tmp_path, "import", other).errors[0]["message"]


def take(tmp_path, records, *more):
    return run(tmp_path, "import", write_zip(tmp_path / "all.zip", records), *more)


def test_an_import_drops_nothing_unless_told_and_then_says_so(tmp_path):
    take(tmp_path, [advisory(f"DSA-{number}", "a") for number in range(20)])
    assert counts(take(tmp_path, [advisory("DSA-0", "a"), advisory("DSA-99", "a")])) == {"Debian:13": 21}
    ran = take(tmp_path, [DEBIAN], "--replace")
    assert (counts(ran), "Dropped 20 advisories" in ran.err) == ({"Debian:13": 1}, True)


@pytest.mark.parametrize(("first", "second", "stays"), [(5, 9, 0), (9, 5, 1), (-400, 5, 1)])
def test_the_newest_believable_version_of_a_record_stays(tmp_path, first, second, stays):
    versions = [advisory("DSA-1", "a", age=age) for age in (first, second)]
    (database,) = [take(tmp_path, [each]) for each in versions][-1].json["databases"]
    assert (database["advisories"], database["newest"]) == (1, versions[stays]["modified"])


def test_a_withdrawal_that_names_no_package_takes_its_record_away(tmp_path):
    take(tmp_path, [DEBIAN])
    withdrawal = advisory("DSA-1", "a", age=0, affected=[], withdrawn="2020-01-01T00:00:00Z")
    assert counts(take(tmp_path, [withdrawal, advisory("DSA-2", "a")])) == {"Debian:13": 1}


def test_a_damaged_database_is_mended_by_an_import(tmp_path):
    take(tmp_path, [DEBIAN])
    advisories.archive(tmp_path / "db", "Debian").write_text("cut")
    ran = take(tmp_path, [DEBIAN])
    assert (counts(ran), "could not be read" in ran.err) == ({"Debian:13": 1}, True)


@pytest.mark.parametrize(
    ("fresh", "rest", "current"),
    [(1, 700, False), (9, 700, False), (1, 30, False), (9, -700, False), (10, 700, True)],
)
def test_a_few_records_do_not_freshen_a_feed(tmp_path, fresh, rest, current):
    records = [advisory(f"GO-{n}", "a", ecosystem="Go", age=1 if n < fresh else rest) for n in range(1000)]
    assert any(" Go " in need for need in take(tmp_path, records).json["missing"]) != current


def test_files_of_macos_are_skipped(tmp_path):
    with zipfile.ZipFile(write_zip(tmp_path / "usb/all.zip", [DEBIAN]), "a") as packed:
        packed.writestr("._DSA-1.json", b"\0\5\26\7")
    for name in (".DS_Store", "._all.zip", "._a.json"):
        (tmp_path / "usb" / name).write_bytes(b"\0\5\26\7")
    assert counts(run(tmp_path, "import", tmp_path / "usb")) == {"Debian:13": 1}
