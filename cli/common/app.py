"""Turn plain functions into commands that keep the contract: --json, findings and exit codes.

A command returns a `Result` or raises `Failure`. It imports its work in its body, to keep --help quick.
"""

import copy
import dataclasses
import inspect
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from ...core import paths
from ...core.findings import Owner, run_by
from . import streams
from .result import Result as Result
from .result import Table as Table

Command = TypeVar("Command", bound=Callable[..., "Result"])
_KEYWORD = inspect.Parameter.KEYWORD_ONLY
# Parameters whose bad path is refused by whoever verifies it, with the exit code of an artifact.
_ARTIFACTS = {"release", "candidate", "disk", "supplement", "a", "b"}
_JSON = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]


def new_app(help: str, *examples: str) -> typer.Typer:
    """A command, or a group of subcommands for `add_typer`."""
    return typer.Typer(
        help=help,
        epilog=_epilog(examples),
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def command(app: typer.Typer, name: str, *examples: str) -> Callable[[Command], Command]:
    """Register a command. A parameter whose type is a dataclass stands for one option a field."""

    def register(function: Command) -> Command:
        groups: dict[str, Any] = {}
        parameters: list[inspect.Parameter] = []
        for parameter in inspect.signature(function).parameters.values():
            if dataclasses.is_dataclass(kind := parameter.annotation) and isinstance(kind, type):
                groups[parameter.name] = kind
                parameters += inspect.signature(kind).parameters.values()
            else:
                parameters.append(parameter)
        parameters.append(inspect.Parameter("as_json", _KEYWORD, default=False, annotation=_JSON))

        def call(as_json: bool, **values: Any) -> None:
            from .outcome import run

            given = dict(values)

            def work() -> Result:
                _refuse_loops(given)
                return function(**values)

            for key, kind in groups.items():
                values[key] = kind(
                    **{field.name: values.pop(field.name) for field in dataclasses.fields(kind)}
                )
            raise typer.Exit(run(work, as_json=as_json))

        vars(call)["__signature__"] = inspect.Signature([each.replace(kind=_KEYWORD) for each in parameters])
        call.__annotations__ = {each.name: each.annotation for each in parameters}
        app.command(name, help=function.__doc__, epilog=_epilog(examples))(call)
        return function

    return register


def _refuse_loops(values: dict[str, Any]) -> None:
    """Before any work: to most of pathlib, a loop of links looks like a path that is not there yet."""
    for name, value in values.items():
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, Path) and name not in _ARTIFACTS:
                paths.real(each)


def _epilog(examples: Sequence[str]) -> str | None:
    return "\n".join(["\b", "Examples:", *(f"  {line}" for line in examples)]) if examples else None


def start(
    app: typer.Typer, name: str, argv: Sequence[str] | None = None, user: Owner = Owner.CLUSTER_ADMINISTRATOR
) -> int:
    """Run one of the three programs and return its exit code. `user` owns the faults of its input."""
    with streams.guarded() as out, run_by(user):
        code = _dispatch(app, name, argv)
        if error := out.loss():  # of help or the version; a command has told of its own
            from .outcome import report, unwritten

            return report(Result(findings=[unwritten(error)]), as_json=False)
        return code


def _dispatch(app: typer.Typer, name: str, argv: Sequence[str] | None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)

    @app.callback()
    def options(
        version: Annotated[
            bool, typer.Option("--version", help="Show the version.", is_eager=True, callback=_show_version)
        ] = False,
    ) -> None:
        pass

    if not sys.warnoptions:  # cryptography warns asyncssh of DSA's end, which no user can act on
        warnings.filterwarnings("ignore", module=r"asyncssh\.")
    # A CI job's stop and a closed terminal clean up as Ctrl-C does.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    if arguments:  # the shell's completion passes none, and needs every option
        app = _only_named(app, arguments)
    try:
        return int(app(arguments or ["--help"], prog_name=name, standalone_mode=False) or 0)
    except typer.TyperException as error:
        from .outcome import usage_error

        return usage_error(error, name, as_json="--json" in arguments)


def _only_named(app: typer.Typer, arguments: Sequence[str]) -> typer.Typer:
    """Other commands keep their name and help alone: reading all their options is most of a start."""
    app = copy.copy(app)
    app.registered_commands = list(map(copy.copy, app.registered_commands))
    for each in app.registered_commands:
        if each.name not in arguments:
            each.callback = lambda: None
    app.registered_groups = list(map(copy.copy, app.registered_groups))
    for group in app.registered_groups:
        group.typer_instance = group.typer_instance and _only_named(group.typer_instance, arguments)
    return app


def _show_version(context: typer.Context, wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"{context.info_name} {version('omnia-guest')}")
        raise typer.Exit
