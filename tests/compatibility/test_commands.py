"""commands.txt lists every command and flag that users may rely on. Lines are added, and never removed."""

from importlib import import_module
from pathlib import Path

import typer

from tests.support import run_cli

PROMISED = Path(__file__).with_name("commands.txt")


def walk(command, name):
    """Each command, then each of its flags and positional arguments."""
    yield name
    positions = [each for each in command.params if each.param_type_name == "argument"]
    for number, _ in enumerate(positions, 1):
        yield f"{name} ARGUMENT{number}"
    for option in command.params:
        if option not in positions:
            yield from (f"{name} {flag}" for flag in [*option.opts, *option.secondary_opts])
    for word, below in getattr(command, "commands", {}).items():
        yield from walk(below, f"{name} {word}")


def offered():
    lines = set()
    for program in ("guest", "release", "rollout"):
        run_cli(program, "--version")  # a program gets its own options as it starts
        app = import_module(f"omnia_guest.cli.{program}.main").app
        lines |= set(walk(typer.main.get_command(app), f"omnia-{program}"))
    return lines


def test_no_command_or_flag_is_gone():
    assert set(PROMISED.read_text().splitlines()) - offered() == set()


def test_every_command_and_flag_is_listed():
    new = sorted(offered() - set(PROMISED.read_text().splitlines()))
    assert not new, f"Add these lines to {PROMISED.name}:\n" + "\n".join(new)
