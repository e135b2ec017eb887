import json

import jsonschema
import pytest
from omnia_guest.core import documents
from omnia_guest.profiles import catalog

from schemas import generate
from tests.support import make_release, run_cli


def validate(content, name):
    jsonschema.validate(content, json.loads((generate.HERE / f"{name}.v1.json").read_text()))


def test_the_published_schemas_are_current():
    published = {path.name: path.read_text() for path in generate.HERE.glob("*.json")}
    stale = [name for name, text in generate.texts().items() if published.pop(name, None) != text]
    assert (stale, list(published)) == ([], []), "run `make schemas`, and remove those of no format"


def test_every_versioned_format_has_a_schema():
    assert generate.unregistered() == [], "add them to schemas/formats.yml"


def test_a_format_without_a_schema_is_noticed(monkeypatch):
    listed = generate.registered()
    del listed["trust"]
    monkeypatch.setattr(generate, "registered", lambda: listed)
    assert "evidence.signing.trust:TrustFile" in generate.unregistered()


@pytest.mark.parametrize(
    ("name", "path"), [("suite", "suite/site-checks.yml"), ("proxmox-server", "proxmox.yml")]
)
def test_the_examples_meet_their_schemas(name, path):
    validate(documents.read_yaml(generate.HERE.parent / "examples" / path).data, name)


@pytest.mark.parametrize("guests", [3, {"vcpus": 4}, [{"vcpus": 4}]])
def test_a_schema_takes_the_short_forms_too(guests):
    scenario = {"name": "a", "guests": guests, "checks": ["boot"]}
    validate({"name": "own", "files": "manifests", "scenarios": [scenario]}, "suite")
    with pytest.raises(jsonschema.ValidationError):
        validate({"name": "own", "scenarios": [scenario | {"checks": ["Boot"]}]}, "suite")


def test_real_files_and_output_meet_their_schemas(tmp_path):
    release, key = make_release(tmp_path)
    for name, paths in (("profile", catalog.profile_files()), ("group", catalog.group_files())):
        for path in paths:
            validate(documents.read_yaml(path).data, name)
    record = json.loads(next(release.glob("records/*/record.json")).read_text())
    validate(record, "record")
    with pytest.raises(jsonschema.ValidationError):
        validate(record | {"verdict": "fine"}, "record")
    for folder in (release, tmp_path / "absent"):
        validate(run_cli("guest", "verify", folder, "--key", key, "--json").json, "output")
