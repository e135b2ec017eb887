"""What counts as a crash loop, from a series of looks at one pod."""

import asyncio
from types import SimpleNamespace

import pytest
from omnia_guest.configure.guests.crashloop import CrashWatch
from omnia_guest.configure.onguest.pods import excerpt
from omnia_guest.configure.ssh.remote import Pace
from omnia_guest.core.findings import Stage


def seen(restarts, running=False, lived=0.1, lines=("bad flag",)):
    log = f"{restarts}.log"
    return {
        "name": "etcd",
        "running": running,
        "log": log,
        "restarts": restarts,
        "lived": lived,
        "lines": lines,
    }


@pytest.mark.parametrize(
    ("looks", "looping"),
    [
        ([seen(0), seen(1), seen(2), seen(2)], True),
        ([seen(0, lived=60), seen(3, lived=60), seen(3, lived=60)], True),
        ([seen(0), seen(1), seen(1)], False),
        ([seen(0), seen(2), seen(3, running=True)], False),
        ([seen(7), seen(7), seen(7)], False),  # from before we looked, and perhaps mended
        ([seen(0), seen(2, lines=()), seen(2, lines=())], False),  # slow to start
        ([seen(0), *[seen(4, lines=['err="failed to wait for apiserver being healthy: ..."'])] * 2], False),
    ],
)
def test_only_a_loop_that_goes_on_is_reported(looks, looping):
    pods = iter(looks)

    async def call(_name, lines):
        return [next(pods)]

    guest = SimpleNamespace(hostname="kcp1", pace=Pace(), remote=SimpleNamespace(call=call))
    watch = CrashWatch(guest, Stage.CONFIGURATION)
    *earlier, last = [asyncio.run(watch.look()) for _ in looks]
    assert not any(earlier)
    assert ["bad flag" in finding.message for finding in last] == ([True] if looping else [])


def test_the_cause_is_quoted_though_pages_of_usage_follow_it():
    lines = ["starting", "Error: unknown flag: --x", *(f"  --flag{n}" for n in range(200))]
    assert excerpt(lines, 2) == ["Error: unknown flag: --x", "...", "  --flag198", "  --flag199"]
