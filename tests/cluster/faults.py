"""Kill a run, or cut it off from a node, at a chosen request to a guest."""

import json
import os
import signal
import time
from collections import Counter
from contextlib import contextmanager
from unittest import mock

from omnia_guest.configure.ssh.remote import Remote
from omnia_guest.core import events

from tests.cluster.site import story


def _changes_something(request):
    arguments = request["arguments"]
    return (
        request["call"] in ("write", "install", "run")
        or arguments.get("method", "GET") != "GET"
        or arguments.get("path", "").endswith("/member/remove")
    )


@contextmanager
def after_each_request(act):
    """Call `act(step, number)` when the step's `number`th changing request has left, so the guest is busy."""
    send, counts = Remote._send, Counter()

    def sending(remote, message):
        send(remote, message)
        if isinstance(message, dict) and _changes_something(message):
            events.emit("request", message["call"])

    steps = set()

    def listen(event):
        if event.kind == "start" and "change" in event.fields:
            steps.add(event.message)
        elif event.kind == "request" and event.path and (step := event.path[-1]) in steps:
            counts[step] += 1
            act(step, counts[step])
        elif event.kind == "done" and event.message in steps and not counts[event.message]:
            act(event.message, 1)  # it found nothing left to do

    with mock.patch.object(Remote, "_send", sending), events.listening(listen):
        yield


def killed(site, arguments, wanted):
    """Run a command in a child, with SIGKILL at the first request that `wanted` picks.

    Returns that `(step, number)`, or None if the command ended well without meeting one.
    """
    told = site.network.folder / "killed.json"
    told.unlink(missing_ok=True)

    def act(step, number):
        if wanted(step, number):
            told.write_text(json.dumps([step, number]))
            os.kill(os.getpid(), signal.SIGKILL)

    if not (child := os.fork()):
        code = 1
        try:
            with after_each_request(act):
                ran = site.run(*arguments)
            told.write_text(story(ran))
            code = ran.code
        finally:
            os._exit(code)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL), told.read_text()
    return tuple(json.loads(told.read_text())) if code else None


def kill_in_each(site, steps, *arguments):
    """For each step in turn, run the command again and kill it there."""
    for step in steps:
        assert killed(site, arguments, lambda *place, step=step: place == (step, 1)), f"{step} never came"


def killed_until_done(site, *arguments, wanted=lambda step, number: number == 1):
    """Kill the command once at each wanted request, and run it again each time. Returns those requests."""
    met = []
    while place := killed(site, arguments, lambda *place: place not in met and wanted(*place)):
        met.append(place)
    return met


def cut_off(site, node, step, *arguments, **options):
    """Run a command, and pull the node's cable as `step` begins its work. The cable is back afterwards."""

    def act(*place):
        if place == (step, 1):
            node.link(False)

    try:
        with after_each_request(act):
            return site.run(*arguments, **options)
    finally:
        node.link(True)


@contextmanager
def overheard(path):
    """Append each request to the guests to `path`."""
    send = Remote._send

    def sending(remote, message):
        if isinstance(message, dict):
            with path.open("a") as file:
                file.write(json.dumps(message) + "\n")
        send(remote, message)

    with mock.patch.object(Remote, "_send", sending):
        yield


@contextmanager
def at(step, harm):
    """Do `harm` as `step` begins its work. Yields a function that gives the seconds since."""
    done = []

    def act(*place):
        if place == (step, 1):
            harm()
            done.append(time.monotonic())

    with after_each_request(act):
        yield lambda: time.monotonic() - done[0]
