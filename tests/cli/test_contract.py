import errno
import json

import pytest
from omnia_guest.cli.common.app import Result, command, new_app, start
from omnia_guest.core.findings import Failure, Finding, Stage


def run(capsys, work, *arguments):
    app = new_app("")

    @command(app, "do")
    def do() -> Result:
        return work()

    code = start(app, "program", ["do", *arguments])
    return code, capsys.readouterr()


def raising(error):
    def work():
        raise error

    return work


@pytest.mark.parametrize(
    ("error", "code"),
    [
        *((Failure(Finding(stage, "m", "f")), code) for code, stage in enumerate(Stage, 1)),
        (ZeroDivisionError(), 1),
        (OSError(errno.ENOSPC, "full", "a"), 2),
        (KeyboardInterrupt(), 130),
    ],
)
def test_every_failure_prints_one_object(capsys, error, code):
    found, output = run(capsys, raising(error), "--json")
    body = json.loads(output.out)
    assert (found, body["format"], body["ok"], len(body["findings"])) == (code, 1, False, 1)


def test_exit_codes_are_the_published_ones():
    names = "internal input artifact profile reachability configuration application scope provider rollout"
    assert [Stage(name).exit_code for name in names.split()] == list(range(1, 11))


def test_a_usage_error_is_json_too(capsys):
    code, output = run(capsys, Result, "--wrong", "--json")
    assert (code, json.loads(output.out)["findings"][0]["stage"]) == (2, "input")


def test_users_text_cannot_drive_the_terminal(capsys):
    _, output = run(
        capsys, lambda: Result(show=["\x1b[2J[red]a"], findings=[Finding(Stage.INPUT, "\x1b]0;t", "f")])
    )
    assert output.out == "\\x1b[2J[red]a\n"
    assert "\x1b" not in output.err
