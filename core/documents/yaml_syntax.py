"""Parse YAML within limits, and say where it is broken and how to mend it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml import events as yaml_events
from ruamel.yaml.error import MarkedYAMLError, StreamMark
from ruamel.yaml.reader import ReaderError

from ..findings import Failure, Finding, Stage
from ..text import refuse_garbled
from . import scalars
from .slips import ADD_SPACE

MAX_VALUES = 200_000
MAX_DEPTH = 50
# By words in the parser's error.
_SYNTAX_FIXES = {
    "another document": "Keep one document: remove this `---`, or what follows it.",
    "undefined alias": "Put a value that starts with * in quotes.",
    "escape": "Put a value that holds a backslash in single quotes; in JSON, double the backslash.",
    "but got '['": "Inside {...} or [...], put a value that holds brackets in straight quotes.",
    "expected ':'": ADD_SPACE,
    "version": "Remove the %YAML line, or write `%YAML 1.2`.",
    "is a tag": "Put a value that starts with ! in quotes.",
    "runs on": "Give each item its own `- `, at one indentation; or write the value on one line.",
    "quotation mark": "Close it on its own line, or remove it.",
    "NUL": "Remove it.",
}
_ENTRY = re.compile(r"( *)(?:- |[\w.-]+:(?: |$))")


def parse(path: Path, text: str, stage: Stage) -> Any:
    text = _as_typed(text)
    with reading(path, text, stage):
        if not _within_limits(_checked(YAML(typ="safe", pure=True).parse(text), path, text, stage)):
            message = f"{path} holds over {MAX_VALUES:,} values or {MAX_DEPTH} levels, counting aliases."
            raise Failure(Finding(stage, message, "Write the values out, or use fewer.", file=str(path)))
        yaml = YAML()
        yaml.Constructor = scalars.Constructor
        return yaml.load(text)


@contextmanager
def reading(path: Path, text: str, stage: Stage) -> Iterator[None]:
    """Whatever the parser raises becomes a finding: on bad input it also lets Python's own errors escape."""
    try:
        yield
    except Failure:
        raise
    except Exception as error:
        raise Failure(syntax_error(path, text, _marked(error, text), stage)) from None


def _marked(error: Exception, text: str) -> MarkedYAMLError:
    """Python's own errors carry no place, so look for their usual causes."""
    if isinstance(error, MarkedYAMLError):
        return error
    if isinstance(error, ReaderError):
        index, problem = error.position, f"it holds the control character U+{error.character:04X}"
    elif isinstance(error, RecursionError):
        index, problem = 0, "it is nested too deeply"
    elif found := re.search(r"(?m)^%YAML +(?!1\.[12]\b)", text):
        index, problem = found.start(), "only versions 1.1 and 1.2 exist"
    elif found := re.search(r"\\U(?!000|0010)[0-9A-Fa-f]{8}", text):
        index, problem = found.start(), f"the escape {found[0]} names no character"
    else:
        index, problem = 0, "it cannot be read"
    line, column = text.count("\n", 0, index), index - text.rfind("\n", 0, index) - 1
    return MarkedYAMLError(problem=problem, problem_mark=StreamMark(None, index, line, column))


def _checked(events: Iterator[Any], path: Path, text: str, stage: Stage) -> Iterator[Any]:
    lines = text.split("\n")
    for event in events:
        if isinstance(event, yaml_events.ScalarEvent):
            refuse_garbled(event.value, path, event.start_mark.line + 1, stage)
            if problem := _misreading(event, lines):
                raise MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
        yield event


def _misreading(scalar: Any, lines: list[str]) -> str | None:
    """Valid YAML, in which a value has lost a part or has swallowed its neighbours."""
    first, last = scalar.start_mark.line, scalar.end_mark.line
    if "\0" in scalar.value:
        return "a value holds a NUL character"
    if scalar.tag == "!":
        return "the ! before this value is a tag, and would be dropped"
    if first == last or scalar.style in ("|", ">"):
        return None
    later = lines[first + 1 : last + 1]
    if not scalar.style:
        dashed = scalar.value.startswith("-") or any(line.lstrip().startswith("- ") for line in later)
        return f"this value runs on to line {last + 1}, and swallows a list's item" if dashed else None
    indent = len(re.split("[^ -]", lines[first], maxsplit=1)[0])
    if any((entry := _ENTRY.match(line)) and len(entry[1]) <= indent for line in later):
        return f"this quotation mark closes only on line {last + 1}, and swallows what lies between"
    return None


def _as_typed(text: str) -> str:
    """Undo what pasting adds: a code fence, a closing `---`, and no-break spaces where YAML needs spaces."""
    text = re.sub(r"(?m)^```\w*$", "", text)
    text = re.sub(r"\n---\s*\Z", "\n", text)
    if "\xa0" not in text:
        return text
    return re.sub(r"(?m)(?:^|(?<=[:,-]))[ \xa0]+", lambda match: " " * len(match[0]), text)


def _within_limits(events: Iterator[Any]) -> bool:
    """Count the values as aliases would expand them, before anything is built."""
    sizes: dict[str, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    total = 0
    for event in events:
        if isinstance(event, yaml_events.CollectionStartEvent):
            open_collections.append((event.anchor, total))
            sizes[event.anchor] = MAX_VALUES  # until it closes, an alias to it is a loop
            total += 1
        elif isinstance(event, yaml_events.CollectionEndEvent):
            anchor, before = open_collections.pop()
            sizes[anchor or ""] = total - before
        elif isinstance(event, yaml_events.AliasEvent):
            total += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml_events.ScalarEvent):
            total += 1
        if total > MAX_VALUES or len(open_collections) > MAX_DEPTH:
            return False
    return True


def syntax_error(path: Path, text: str, error: Exception, stage: Stage) -> Finding:
    mark = getattr(error, "problem_mark", None)
    problem = getattr(error, "problem", None) or str(error).splitlines()[0]
    if "expected ':'" in problem:  # noticed only on a later line
        mark = getattr(error, "context_mark", mark)
    problem = problem.removeprefix("but ")
    line, column = (mark.line + 1, mark.column + 1) if mark else (None, None)
    lines = text.split("\n")
    if "duplicate key" in problem:
        problem, fix = problem.partition(" with value")[0], "Keep one of the two."
    elif line and "\t" in "".join(lines[line - 1 : line]):
        fix = "Use spaces: YAML allows no tabs here."
    elif "mapping values" in problem and line and re.match(r"\s*\w+:\S", ["", *lines][line - 1]):
        line, column, fix = line - 1, None, ADD_SPACE  # that line read as one long word
    elif text.startswith(("//", "/*")):
        line, column, problem, fix = 1, 1, "a comment starts with #", "Remove this comment."
    else:
        usual = "Check the indentation, colons and quotes at that place."
        fix = next((fix for words, fix in _SYNTAX_FIXES.items() if words in problem), usual)
    return Finding(stage, f"Not valid YAML: {problem}.", fix, file=str(path), line=line, column=column)
