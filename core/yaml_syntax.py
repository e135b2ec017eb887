"""Parse YAML within limits, and say where it is broken and how to mend it."""

import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml import events as yaml_events
from ruamel.yaml.error import YAMLError

from . import spelling
from .findings import Failure, Finding, Stage

MAX_VALUES = 200_000
MAX_DEPTH = 50
# By words in the parser's error.
_SYNTAX_FIXES = {
    "another document": "Keep one document: remove this `---`, or what follows it.",
    "undefined alias": "Put a value that starts with * in quotes.",
    "escape": "Put a value that holds a backslash in single quotes; in JSON, double the backslash.",
    "but got '['": "Inside {...} or [...], put a value that holds brackets in straight quotes.",
    "expected ':'": "Write `key: value`, with a space after the colon.",
}


def parse(path: Path, text: str, stage: Stage) -> Any:
    text = _as_typed(text)
    try:
        if not _within_limits(text):
            message = f"{path} holds over {MAX_VALUES:,} values or {MAX_DEPTH} levels, counting aliases."
            raise Failure(Finding(stage, message, "Write the values out, or use fewer.", file=str(path)))
        yaml = YAML()
        yaml.Constructor = spelling.Constructor
        return yaml.load(text)
    except (YAMLError, ValueError, LookupError) as error:
        raise Failure(syntax_error(path, text, error, stage)) from None


def _as_typed(text: str) -> str:
    """Undo what pasting adds: a code fence, a closing `---`, and no-break spaces where YAML needs spaces."""
    text = re.sub(r"(?m)^```\w*$", "", text)
    text = re.sub(r"\n---\s*\Z", "\n", text)
    if "\xa0" not in text:
        return text
    return re.sub(r"(?m)(?:^|(?<=[:,-]))[ \xa0]+", lambda match: " " * len(match[0]), text)


def _within_limits(text: str) -> bool:
    """Count the values as aliases would expand them, before anything is built."""
    sizes: dict[str, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    total = 0
    for event in YAML(typ="safe").parse(text):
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
        line, column, fix = line - 1, None, _SYNTAX_FIXES["expected ':'"]  # that line read as one long word
    elif text.startswith(("//", "/*")):
        line, column, problem, fix = 1, 1, "a comment starts with #", "Remove this comment."
    else:
        usual = "Check the indentation, colons and quotes at that place."
        fix = next((fix for words, fix in _SYNTAX_FIXES.items() if words in problem), usual)
    return Finding(stage, f"Not valid YAML: {problem}.", fix, file=str(path), line=line, column=column)
