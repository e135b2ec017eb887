"""OpenCHAMI behind a gateway that restarts, with tokens that expire."""

import pytest
from omnia_guest.core.findings import Failure
from omnia_guest.rollout.drivers.boot import Booter
from omnia_guest.rollout.drivers.openchami import Service
from omnia_guest.rollout.drivers.site import reach
from omnia_guest.rollout.planning.settings import Settings

from tests.rollout.conftest import MANIFEST, MEMBERS, NEW, OLD
from tests.rollout.openchami import RESTART

boot_service = pytest.mark.parametrize("service", ["boot-service"], indirect=True)


def but(settings, **changes):
    return settings.model_copy(update=changes)


def test_the_boot_service_is_found_with_no_setting_even_during_a_restart(service):
    stand_in, settings = service
    stand_in.coming += RESTART
    assert len(Service(but(settings, api=None)).assignments(MEMBERS)) == 3


@boot_service
def test_a_boot_service_with_no_gateway_before_it_is_found_too(service):
    service[0].prefix = ""
    assert len(Service(but(service[1], api=None)).assignments(MEMBERS)) == 3


@boot_service
@pytest.mark.parametrize("fault", [502, 503])
def test_one_failed_request_does_not_make_boot_service_pass_for_bss(service, fault):
    stand_in, settings = service
    stand_in.prefix, stand_in.legacy, stand_in.coming = "", True, [fault]
    with pytest.raises(Failure, match="`api` must say"):
        Service(but(settings, api=None)).assignments(MEMBERS)


def test_a_gateway_that_stays_down_is_given_up(service):
    stand_in, settings = service
    stand_in.coming += [502] * 1000
    with pytest.raises(Failure, match="gave 502"):
        Service(but(settings, retry_seconds=1)).assignments(MEMBERS)


def test_an_expired_token_is_renewed_by_the_command_or_else_named(service):
    stand_in, settings = service
    stand_in.expire()
    with pytest.raises(Failure, match="gave 401") as refused:
        Service(settings).assignments(MEMBERS)
    assert "token_command" in refused.value.findings[0].fix
    with pytest.raises(Failure, match=r"token_command exited with 3: no\.$"):
        Service(
            but(settings, token_command="echo secret; printf no >&2; exit 3", retry_seconds=0)
        ).disagreements([])
    for command in (stand_in.token_command, f"{stand_in.token_command} >{settings.token_file}"):
        stand_in.expire()
        assert len(Service(but(settings, token_command=command)).assignments(MEMBERS)) == 3


def test_the_endpoint_gets_the_token_only_of_its_own_host(service):
    stand_in, settings = service
    oim = {"hosts": [{"name": "a", "address": "127.0.0.1"}], "ca": settings.ca}
    oim["endpoint"] = f"{stand_in.url}/hsm/v2/service/ready"
    with reach(Settings(oim=oim, openchami=[settings])) as site:
        assert site.endpoint_problems() == []
    other = settings.model_validate({"url": "https://localhost", "token_file": settings.token_file})
    with reach(Settings(oim=oim, openchami=[other])) as site:
        assert [(each.pauses, "401" in each.message) for each in site.endpoint_problems()] == [(True, True)]


@boot_service
def test_a_write_that_is_answered_late_is_not_made_twice(service):
    stand_in, settings = service
    stand_in.fail_writes += [502, "late"]
    with reach(Settings(openchami=[settings])) as site:
        booter = Booter(site, MANIFEST)
        assert booter.assign(MEMBERS[:2], "target", booter.priors(MEMBERS, {})[0], "SU1") == []
    assert [stand_in.boots(member.mac) for member in MEMBERS] == [NEW, NEW, OLD]
    assert (stand_in.met[-2:], len(stand_in.writes)) == ([502, "late"], 1)
