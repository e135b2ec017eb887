"""The OpenCHAMI client against the stand-in, and the stand-in against the published APIs."""

import os
import re
from pathlib import Path

import jsonschema
import pytest
import yaml
from omnia_guest.core.findings import Failure
from omnia_guest.rollout.drivers.ansible import Ansible
from omnia_guest.rollout.drivers.boot import Booter
from omnia_guest.rollout.drivers.openchami import Service, by_service
from omnia_guest.rollout.drivers.site import reach
from omnia_guest.rollout.machines.compute import Assignment
from omnia_guest.rollout.onhost import http
from omnia_guest.rollout.planning.settings import OpenChami, Settings

from tests.rollout.conftest import MANIFEST, MEMBERS, NEW, OLD

PUBLISHED = os.environ.get("OMNIA_GUEST_TEST_OPENCHAMI")


def send(settings, wanted):
    """As the Ansible role does."""
    requests = Service(settings).changes(wanted)
    http.work({"requests": requests, "token_file": settings.token_file, "ca": str(settings.ca)})


def there_and_back(stand_in, settings):
    with reach(Settings(openchami=[settings])) as site:
        booter = Booter(site, MANIFEST)
        priors, problems = booter.priors(MEMBERS[:2], {})
        assert [*problems, *booter.assign(MEMBERS[:2], "target", priors)] == []
        assert [stand_in.boots(member.mac) for member in MEMBERS] == [NEW, NEW, OLD]
        assert booter.assign(MEMBERS[:2], "source", priors) == []
        assert [stand_in.boots(member.mac) for member in MEMBERS] == [OLD] * 3


@pytest.mark.rollout
def test_assignments_reach_only_the_named_nodes_and_leave_nothing_behind(service):
    there_and_back(*service)
    assert list(service[0].configurations) == ["gpu"]


@pytest.mark.parametrize("service", ["boot-service"], indirect=True)
@pytest.mark.parametrize(
    "more", [{}, {"groups": ["gpu"]}, {"nids": [1, 2, 3], "hosts": ["*"]}, {"priority": 100}], ids=str
)
def test_an_override_outscores_the_groups_configuration(service, more):
    stand_in, settings = service
    stand_in.configurations["gpu"]["spec"] |= more
    for boot in (NEW, OLD):
        send(settings, {MEMBERS[0]: Assignment(**boot)})
        assert [stand_in.boots(member.mac) for member in MEMBERS] == [boot, OLD, OLD]
        assert Service(settings).assignments(MEMBERS)["n0"] == Assignment(**boot)
    assert list(stand_in.configurations) == ["gpu"]
    assert any(path == "/nodes" for _, path, *_ in stand_in.exchanges) == bool(more.keys() - {"priority"})


@pytest.mark.parametrize("service", ["boot-service"], indirect=True)
def test_a_configuration_that_names_no_mac_can_win(service):
    stand_in, settings = service
    spec = {"nids": [2], "hosts": ["x1000c0s1b0n0"], **NEW}
    stand_in.configurations["debug"] = {"metadata": {"name": "debug", "uid": "debug"}, "spec": spec}
    assert [each.model_dump() for each in Service(settings).assignments(MEMBERS).values()] == [OLD, NEW, OLD]


def named(stand_in):
    ours = [each for each in stand_in.configurations.values() if each["metadata"]["name"] != "gpu"]
    return {each["metadata"]["name"].rpartition("-")[0]: len(each["spec"]["macs"]) for each in ours}


@pytest.mark.parametrize("service", ["boot-service"], indirect=True)
@pytest.mark.parametrize("whole", [True, False])
def test_one_configuration_an_su_and_none_once_its_whole_group_is_accepted(service, monkeypatch, whole):
    stand_in, settings = service
    monkeypatch.setattr(Ansible, "one", lambda _, role, host, **more: http.work(host.variables))
    # As an earlier version left it.
    spec = {"macs": [MEMBERS[0].mac], "priority": 100, **NEW}
    stand_in.configurations["n0"] = {"metadata": {"name": "omnia-rollout-n0", "uid": "n0"}, "spec": spec}
    if not whole:
        stand_in.configurations["gpu"]["spec"]["macs"].append(other := "52:54:00:00:00:09")
        stand_in.nodes[other] = "gpu"
    with reach(Settings(openchami=[settings])) as site:
        booter = Booter(site, MANIFEST)
        priors = booter.priors(MEMBERS, {})[0]
        assert booter.assign(MEMBERS[:2], "target", priors, "SU1") == []
        assert booter.assign(MEMBERS[2:], "target", priors, "SU2") == []
        assert named(stand_in) == {"omnia-rollout-SU1": 2, "omnia-rollout-SU2": 1}
        assert booter.tidy(MEMBERS) == ([] if whole else MEMBERS)
    assert named(stand_in) == ({} if whole else {"omnia-rollout-accepted": 3})
    assert [stand_in.boots(mac) for mac in stand_in.nodes] == [NEW] * 3 + [OLD] * (not whole)


@pytest.mark.parametrize("service", ["bss"], indirect=True)
def test_a_node_keeps_its_cloud_init_data(service):
    stand_in, settings = service
    stand_in.cloud_init = dict(data := {MEMBERS[0].mac: {"user-data": {"timezone": "UTC"}}})
    send(settings, dict.fromkeys(MEMBERS[:2], Assignment(**NEW)))
    assert [each.model_dump() for each in Service(settings).assignments(MEMBERS).values()] == [NEW, NEW, OLD]
    assert stand_in.cloud_init == data


@pytest.mark.parametrize("service", ["bss"], indirect=True)
def test_an_empty_list_from_bss_is_not_taken_for_drift(service):
    service[0].parameters.clear()
    with pytest.raises(Failure, match="when its database fails"):
        Service(service[1]).assignments(MEMBERS)


def test_drift_an_unsupported_path_and_a_disagreeing_inventory(service):
    stand_in, settings = service
    with reach(Settings(openchami=[settings])) as site:
        booter = Booter(site, MANIFEST)
        priors, _ = booter.priors(MEMBERS, {})
        stand_in.provision("gpu", [member.mac for member in MEMBERS], OLD | {"kernel": "http://b/other"})
        assert "drifted" in booter.priors(MEMBERS, priors)[1][0].message
        assert "Unsupported path" in booter.priors(MEMBERS, {})[1][0].message
        stand_in.provision("gpu", [member.mac for member in MEMBERS], OLD | {"params": "s=http://a:secret@b"})
        assert "credential" in booter.priors(MEMBERS, {})[1][0].message
    stand_in.nodes[MEMBERS[0].mac] = "login"
    del stand_in.nodes[MEMBERS[1].mac]
    assert [each.node for each in Service(settings).disagreements(MEMBERS)] == ["n0", "n1"]


@pytest.mark.parametrize(("lacking", "words"), [("token_file", "401"), ("ca", "certificate verify failed")])
def test_a_missing_token_or_ca_is_named(service, lacking, words):
    with pytest.raises(Failure, match=words):
        Service(service[1].model_copy(update={lacking: None})).assignments(MEMBERS)


def test_the_initrd_that_bss_names_is_no_difference():
    prior = Assignment(**OLD | {"params": "initrd=initrd.img ro quiet"})

    def differences(cmdline):
        return list(Booter(None, MANIFEST).running(MEMBERS[0], "source", prior, {"cmdline": cmdline}))

    assert differences("initrd=initrd ro quiet xname=x1000c0s0b0n0") == []
    assert differences("initrd=initrd ro")[0].endswith("lacks quiet.")


def test_each_node_goes_to_its_own_domains_service():
    east, west = (OpenChami(url=f"https://{name}", domain=name) for name in ("east", "west"))
    members = [
        member.model_copy(update={"domain": domain})
        for member, domain in zip(MEMBERS, ["west", "east", "north"], strict=True)
    ]
    assert [(service.settings, theirs) for service, theirs in by_service(members[:2], [east, west])] == [
        (west, members[:1]),
        (east, members[1:2]),
    ]
    with pytest.raises(Failure, match="domain north"):
        by_service(members, [east, west])


@pytest.mark.slow
@pytest.mark.rollout
@pytest.mark.skipif(
    not PUBLISHED, reason="OMNIA_GUEST_TEST_OPENCHAMI names no folder with smd, bss and boot-service"
)
def test_every_exchange_fits_the_published_api(service):
    stand_in, settings = service
    stand_in.configurations["gpu"]["spec"]["groups"] = ["gpu"]
    there_and_back(stand_in, settings)
    stand_in.cloud_init = {MEMBERS[0].mac: {"user-data": {"timezone": "UTC"}}}
    send(settings, {MEMBERS[0]: Assignment(**NEW)})
    assert Service(settings).disagreements(MEMBERS) == []
    texts = (
        Path(PUBLISHED, name).read_text() for name in ("smd/api/swagger_v2.yaml", "bss/api/swagger.yaml")
    )
    smd, bss = (yaml.load(text, yaml.CSafeLoader) for text in texts)
    # The published pattern allows only hex digits, which its own example label breaks.
    smd["definitions"]["Group.1.0.0"]["properties"]["label"] = {"type": "string"}
    for method, path, body, status, answer in stand_in.exchanges:
        if path.startswith("/bootconfigurations"):
            fits_boot_service(method, path, body, status)
            continue
        if path == "/nodes":
            source = Path(PUBLISHED, "boot-service/apis/boot.openchami.io/v1/node_types.go").read_text()
            assert {*answer[0], *answer[0]["spec"]} <= set(re.findall(r'json:"(\w+)', source))
            continue
        api = smd if path.startswith("/hsm/v2") else bss
        operation = api["paths"][path.removeprefix("/hsm/v2")][method.lower()]
        response = {str(code): each for code, each in operation["responses"].items()}[str(status)]
        sent = next(
            (each["schema"] for each in operation.get("parameters", []) if each.get("in") == "body"), None
        )
        for value, schema in [(body, sent), (answer, response.get("schema"))]:
            if value is not None:
                jsonschema.Draft4Validator(closed({**schema, "definitions": api["definitions"]})).validate(
                    value
                )


def closed(schema):
    """Swagger allows unknown fields, which would let a misspelt one pass."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    return inner | {"additionalProperties": False} if "properties" in schema else inner


def fits_boot_service(method, path, body, status):
    """boot-service generates its OpenAPI document when it runs, so its source is read instead."""
    root = Path(PUBLISHED, "boot-service")
    route = f"`{method} /resource{'/{uid}' if path.count('/') > 1 else ''}`"
    assert route in (root / "docs/API.md").read_text()
    verb = {"GET": "Get", "POST": "Create", "PUT": "Update", "DELETE": "Delete"}[method]
    handlers = (root / "cmd/server/bootconfiguration_handlers_generated.go").read_text()
    said = re.search(
        rf"func {verb}BootConfigurations?\(.*?respondJSON\(w, http\.Status(\w+)", handlers, re.DOTALL
    )[1]
    assert {"OK": 200, "Created": 201}[said] == status
    fields = set(
        re.findall(
            r'json:"(\w+)', (root / "apis/boot.openchami.io/v1/bootconfiguration_types.go").read_text()
        )
    )
    assert not body or {*body, *body["spec"]} <= fields
