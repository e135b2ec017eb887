"""Refuse what is outside the workflow before the parser sees it, so that no help or completion offers it."""

from collections.abc import Sequence

from ..common.app import Result


def refuse(arguments: Sequence[str]) -> int | None:
    """The exit code, if the command is one that is refused."""
    word = next((each for each in arguments if not each.startswith("-")), None)
    if word is None:
        return None
    from ...configure.boundary import refuse_command

    if finding := refuse_command(word):
        from ..common.outcome import report

        return report(Result(findings=[finding]), as_json="--json" in arguments)
    return None
