"""Run a command's work and report how it ended, whatever happened."""

import errno
import json
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress

from ...core import events, logs
from ...core.findings import Failure, Finding, Stage, exit_code
from ...core.secrets import redact, redact_all
from . import progress, render, streams
from .result import Result

INTERRUPTED = 130
_EXTRA_OF = {"rollout": "rollout", "builder": "release", "qualify": "release"}


@streams.guarded()
def run(work: Callable[[], Result], *, as_json: bool) -> int:
    seen: list[events.Event] = []
    try:
        with events.listening(seen.append), progress.shown():
            result = work()
    except KeyboardInterrupt:
        finding = Finding(Stage.INPUT, "Interrupted.", "Run the command again.")
        _keep_log(seen, [finding])
        report(Result(findings=[finding]), as_json=as_json)
        return INTERRUPTED
    except Failure as failure:
        result = Result(failure.data, failure.findings)
    except Exception as error:
        result = Result(findings=[_explain(error)])
    if exit_code(result.findings):
        _keep_log(seen, result.findings)
    return report(result, as_json=as_json)


def usage_error(error: Exception, program: str, *, as_json: bool) -> int:
    message = getattr(error, "format_message", error.__str__)()
    command = getattr(getattr(error, "ctx", None), "command_path", program)
    if message.startswith("Usage:"):  # a group with no subcommand: the parser gives its whole help
        print(message, file=sys.stderr)
        return Stage.INPUT.exit_code
    return report(
        Result(findings=[Finding(Stage.INPUT, message, f"See `{command} --help`.")]), as_json=as_json
    )


def report(result: Result, *, as_json: bool) -> int:
    code = exit_code(result.findings)
    log_folder = logs.folder_if_used()
    findings = list(result.findings)
    with streams.guarded() as out:
        if as_json:
            body = {"format": 1, "ok": code == 0, "findings": [each.to_json() for each in findings]}
            body |= result.data | ({"logs": str(log_folder)} if log_folder else {})
            print(json.dumps(redact_all(body), default=str))
        else:
            render.show(result.show, sys.stdout)
        if error := out.loss():
            findings.append(unwritten(error))
        if error or not as_json:
            render.findings(findings, sys.stderr)
            if code and log_folder:
                render.show([f"Logs: {log_folder}"], sys.stderr)
    return exit_code(findings)


def unwritten(error: OSError) -> Finding:
    return _explain(OSError(error.errno, error.strerror, "standard output"))


def _keep_log(seen: Sequence[events.Event], findings: Sequence[Finding]) -> None:
    """Not for a run that never began its work: a few typing mistakes would push out the logs that matter."""
    if not seen and not logs.folder_if_used():
        return
    # On a full or read-only disk, the findings still have to be shown.
    with (
        suppress(OSError),
        (logs.folder() / "run.log").open("a", encoding="utf-8", errors="backslashreplace") as log,
    ):
        log.writelines(progress.timed(seen))
        render.findings(findings, log)


def _explain(error: Exception) -> Finding:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        message = f"No space is left for {error.filename or 'a file'}."
        return Finding(Stage.INPUT, message, "Free some space, then run again.")
    if isinstance(error, OSError) and error.errno == errno.EROFS:
        message = f"Cannot write {error.filename or 'a file'}: it is on a read-only file system."
        fix = "Choose a place that can be written, or mount this one for writing."
        return Finding(Stage.INPUT, message, fix, file=error.filename and str(error.filename))
    if isinstance(error, OSError) and error.filename:
        message = f"Cannot use {error.filename}: {error.strerror}."
        return Finding(Stage.INPUT, message, "Check the path and its permissions.", file=str(error.filename))
    if isinstance(error, ModuleNotFoundError) and (extra := _missing_extra(error)):
        fix = f"Install omnia-guest with its `{extra}` extra: pip install '.[{extra}]'."
        return Finding(Stage.INPUT, f"This command needs the Python package {error.name}.", fix)
    trace = redact("".join(traceback.format_exception(error)))
    try:
        (logs.folder() / "traceback.log").write_text(trace, encoding="utf-8")
    except OSError:
        sys.stderr.write(trace)
    message = f"A bug in omnia-guest: {type(error).__name__}: {error}"
    return Finding(Stage.INTERNAL, message, "Please report it, with traceback.log from the logs.")


def _missing_extra(error: ModuleNotFoundError) -> str | None:
    importers = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    folders = [name.split(".")[1] for name in importers if name.startswith("omnia_guest.")]
    return next((_EXTRA_OF[folder] for folder in folders if folder in _EXTRA_OF), None)
