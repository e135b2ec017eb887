"""What each of the three programs offers at the prompt."""

import io
import re
import shlex
import subprocess
import sys
from importlib import import_module, metadata

import pytest
import typer
from omnia_guest.cli.common.app import Result
from omnia_guest.cli.common.outcome import run
from omnia_guest.core import events
from omnia_guest.core.findings import Finding, Stage

from tests.support import run_cli

each_program = pytest.mark.parametrize("program", ["guest", "release", "rollout"])


def commands(command, words):
    yield words, command
    for word, below in getattr(command, "commands", {}).items():
        yield from commands(below, (*words, word))


@each_program
def test_every_help_has_examples_that_parse(program):
    app = import_module(f"omnia_guest.cli.{program}.main").app
    known = dict(commands(typer.main.get_command(app), (f"omnia-{program}",)))
    for words, command in known.items():
        examples = (command.epilog or "").splitlines()[2:]
        assert examples, words
        for line in examples:
            typed = shlex.split(line.rpartition("&&")[2], comments=True)
            named = max((each for each in known if tuple(typed[: len(each)]) == each), key=len)
            assert named[: len(words)] == words and not hasattr(known[named], "commands")
            known[named].make_context(named[-1], typed[len(named) :])


@each_program
def test_version_names_the_program(program):
    assert run_cli(program, "--version").out == f"omnia-{program} {metadata.version('omnia-guest')}\n"


@pytest.mark.parametrize(
    ("program", "typed", "offered"),
    [("guest", "conf", "configure"), ("release", "publ", "publish"), ("rollout", "oim res", "resume")],
)
def test_the_shell_can_complete(program, typed, offered, monkeypatch, capsys):
    monkeypatch.setenv(f"_OMNIA_{program.upper()}_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"omnia-{program} {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    with pytest.raises(SystemExit):
        import_module(f"omnia_guest.cli.{program}.main").main([])
    assert capsys.readouterr().out.split() == [offered]


def test_a_group_alone_shows_its_help():
    ran = run_cli("rollout", "oim")
    assert (ran.code, ran.err.startswith("Usage: omnia-rollout oim")) == (2, True)


@pytest.mark.parametrize(
    ("terminal", "no_color", "plain"), [(True, "", False), (True, "1", True), (False, "", True)]
)
def test_output_is_plain_with_no_terminal_or_with_no_color(monkeypatch, terminal, no_color, plain):
    class Stream(io.StringIO):
        def isatty(self):
            return terminal

    def work():
        with events.step("Copy"):
            return Result(findings=[Finding(Stage.INPUT, "m", "f")])

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setattr(sys, "stderr", stream := Stream())
    run(work, as_json=False)
    assert "Copy: done" in stream.getvalue()
    assert (not re.search("[\x1b\r]", stream.getvalue())) == plain


def test_the_ssh_library_prints_no_warning_of_its_own():
    script = "from omnia_guest.cli.guest.main import main; main(['--version']); import asyncssh"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stderr == b""
