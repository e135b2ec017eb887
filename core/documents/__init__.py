"""The one way to load a YAML or JSON file into a model, with errors that give line, column and fix."""

import difflib
import io
import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from ..findings import Failure, Finding, Severity, Stage, raise_on_errors
from ..text import MIB, map_leaves, read_text, read_unicode
from . import scalars, slips, yaml_syntax
from .yaml_syntax import MAX_DEPTH as MAX_DEPTH
from .yaml_syntax import MAX_VALUES as MAX_VALUES
from .yaml_syntax import syntax_error as syntax_error

Key = str | int
M = TypeVar("M", bound=BaseModel)
# By the kind of pydantic's error: what the value must be, and the fix.
_MUST_BE = {
    "string_type": ("text", "Write one value, in quotes."),
    "path_type": ("a path", "Write one path, in quotes."),
    **dict.fromkeys(
        ("int_parsing", "int_type"), ("a whole number", "Write digits only, with no unit or separator.")
    ),
    **dict.fromkeys(("list_type", "tuple_type"), ("a list", "Write `[a, b]`, or a `- ` before each item.")),
}


class Model(BaseModel):
    """The base of our formats: immutable, and a mistyped key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


@dataclass(frozen=True)
class Document:
    """A parsed file that still knows where each value stands."""

    path: Path
    data: Any
    stage: Stage = Stage.INPUT

    def finding(
        self, at: tuple[Key, ...], message: str, fix: str, severity: Severity = Severity.ERROR, **more: Any
    ) -> Finding:
        """A finding placed at the value that the keys `at` lead to, or at the nearest one that exists."""
        line, column = self._position(at)
        more.setdefault("field", dotted(at) or None)
        return Finding(
            self.stage, message, fix, severity, file=str(self.path), line=line, column=column, **more
        )

    def parse(self, model: type[M], *at: Key) -> M:
        """The file, or its part under the keys `at`, as a model. All errors are reported at once."""
        data = self.data
        for key in at:
            data = data[key]
        validate = partial(model.model_validate, context={"folder": self.path.parent})
        slipped: list[slips.Slip] = []
        plain = slips.screened(data, model, at, slipped)
        found = [self.finding(*slip) for slip in slipped]
        try:
            parsed = scalars.validated(validate, plain)
        except ValidationError as invalid:
            raise Failure(*found, *(self._explain(model, at, error) for error in invalid.errors())) from None
        raise_on_errors(found)
        return parsed

    def _explain(self, model: type[BaseModel], within: tuple[Key, ...], error: ErrorDetails) -> Finding:
        at = within
        for key in error["loc"]:
            # Pydantic also names the branch of a union, such as "list[str]"; the user wrote no such key.
            if "[" not in str(key) or self._holds((*at, key)):
                at = (*at, key)
        name = dotted(at) or "The file"
        if error["type"] == "missing":
            fix = f"Give `{at[-1]}` a value." if self._holds(at) else f"Add the key `{at[-1]}`."
            return self.finding(at, f"{name} is missing.", fix)
        if error["type"] == "extra_forbidden":
            close = difflib.get_close_matches(str(at[-1]).lower(), _all_keys(model) - {at[-1]}, n=1)
            fix = f"Did you mean `{close[0]}`?" if close else "Remove it, or check its indentation."
            return self.finding(at, f"{name} is not a known key here.", fix)
        if at == ("format",) and not str(error["input"]).isdecimal():
            return self.finding(at, "format must be a whole number.", "Write it as in `format: 1`.")
        if at == ("format",):
            fix = f"Upgrade omnia-guest, or use a file of a format it reads: {error['msg'].lower()}."
            return self.finding(at, f"Format {error['input']!r} is not one that this version reads.", fix)
        if error["type"] in ("model_type", "dict_type"):
            keys = ", ".join(_keys_by_model(model).get(error.get("ctx", {}).get("class_name", ""), [])[:6])
            fix = f"Write `key: value` pairs{f', with keys such as {keys}' if keys else ''}."
            problem = "is empty" if error["input"] is None else "must hold keys and values"
            if slips.NO_SPACE.match(str(error["input"])):
                fix = slips.ADD_SPACE
            return self.finding(at, f"{name} {problem}.", fix)
        value = error["input"] if isinstance(error["input"], str | int | float | None) else None
        if isinstance(value, float) and not math.isfinite(value):  # JSON has no such number
            value = str(value)
        if error["input"] is None:
            return self.finding(at, f"{name} is empty.", "Give it a value, or remove it.")
        if error["type"] in _MUST_BE:
            kind, fix = _MUST_BE[error["type"]]
            return self.finding(at, f"{name} must be {kind}.", fix, found=value)
        reason = error["msg"].removeprefix("Value error, ").rstrip(".")
        return self.finding(at, f"{name}: {reason}.", f"Correct {name}.", found=value)

    def _holds(self, at: tuple[Key, ...]) -> bool:
        node = self.data
        for key in at:
            if key not in (
                range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ()
            ):
                return False
            node = node[key]
        return True

    def _position(self, at: tuple[Key, ...]) -> tuple[int, int]:
        node, line, column = self.data, 0, 0
        for key in at:
            places = node.lc.data if isinstance(node, CommentedMap | CommentedSeq) else None
            if not places or key not in places:
                break
            node, (line, column) = node[key], places[key][:2]
        return line + 1, column + 1


def dotted(at: tuple[Key, ...]) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in at).lstrip(".")


def read_yaml(path: Path, *, stage: Stage = Stage.INPUT, limit: int = MIB) -> Document:
    """Parse YAML 1.2, and so JSON: `no` and `12:34` stay text."""
    return Document(path, yaml_syntax.parse(path, read_text(path, limit=limit, stage=stage), stage), stage)


def load(path: Path, model: type[M], *, stage: Stage = Stage.INPUT, limit: int = MIB) -> M:
    """Load a file that people write."""
    return read_yaml(path, stage=stage, limit=limit).parse(model)


def load_json(path: Path, model: type[M], *, stage: Stage, limit: int = 64 * MIB) -> M:
    """Load a file that a program wrote; far quicker than `load` on large ones."""
    try:
        return model.model_validate_json(read_unicode(path, limit=limit, stage=stage))
    except ValidationError as invalid:
        first = invalid.errors()[0]
        message = f"{path} is not a valid {model.__name__}: {dotted(first['loc']) or 'file'}: {first['msg']}."
        fix = "Restore the file, or upgrade omnia-guest if a newer version wrote it."
        raise Failure(Finding(stage, message, fix, file=str(path))) from None


def dump_yaml(value: object) -> str:
    """YAML with every string value quoted, so that a YAML 1.1 reader such as cloud-init also sees text."""
    yaml, out = YAML(), io.StringIO()
    yaml.width = 1 << 20
    yaml.dump(map_leaves(value, _quoted), out)
    return out.getvalue()


def _quoted(value: object) -> object:
    return DoubleQuotedScalarString(value) if isinstance(value, str) else value


def _all_keys(model: type[BaseModel]) -> set[str]:
    return {key for keys in _keys_by_model(model).values() for key in keys}


def _keys_by_model(model: type[BaseModel]) -> dict[str, list[str]]:
    schema = model.model_json_schema()
    parts = {model.__name__: schema, **schema.get("$defs", {})}
    return {name: list(part.get("properties", {})) for name, part in parts.items()}
