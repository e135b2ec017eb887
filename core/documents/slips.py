"""Catch the slips that are valid YAML, and that a model alone would let pass."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin
from unicodedata import normalize

from pydantic import BaseModel

from .scalars import Bare

Keys = tuple[str | int, ...]
Slip = tuple[Keys, str, str]  # the place, the message and the fix
NO_SPACE = re.compile(r"[A-Za-z_@][\w-]*:\S")
ADD_SPACE = "Write `key: value`, with a space after the colon."


@dataclass(frozen=True, repr=False)
class Unfit:
    """Stands in for a value that pydantic would coerce, so that it refuses it."""

    text: str

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True)
class _Shape:
    """What may stand at a place. A list counts as its items, for one value may stand for a list."""

    kinds: tuple[object, ...]
    keys: Mapping[str, object]  # the known ones, with their types
    others: object = Any  # the type under any other key
    lenient: bool = False  # the model skips the keys that it does not know


def screened(value: Any, annotation: object, at: Keys, slips: list[Slip]) -> Any:
    """Plain data for the model. Only a key that the model knows may be left empty, to mean "not set"."""
    if isinstance(value, list):
        return [screened(item, annotation, (*at, index), slips) for index, item in enumerate(value)]
    shape = _shape(annotation)
    if isinstance(value, dict):
        slips += bare_keys(value, at)
        if shape.lenient:
            slips += mistyped_keys(value, at, shape.keys)
        return {
            _plain(key): screened(item, shape.keys.get(key, shape.others), (*at, key), slips)
            for key, item in value.items()
            if not isinstance(key, Bare) and (item is not None or key not in shape.keys)
        }
    if isinstance(value, bool):
        return value if bool in shape.kinds or Any in shape.kinds else Unfit(str(value).lower())
    if int in shape.kinds and str(value).endswith(".000"):  # one, or a thousand
        return Unfit(str(value))
    return _plain(value)


def bare_keys(mapping: Mapping[Any, object], at: Keys) -> Iterator[Slip]:
    for key in mapping:
        if isinstance(key, Bare):
            yield (*at, str(key)), *bare_key(key)


def bare_key(key: str) -> tuple[str, str]:
    if NO_SPACE.match(key):
        return f"`{key}` lacks a space after its colon, so it sets nothing.", ADD_SPACE
    fix = "Write `key: value`. Put several values in brackets, and one that holds a comma in quotes."
    return f"`{key}` stands alone inside {{...}}, so it sets nothing.", fix


def mistyped_keys(written: Collection[Any], at: Keys, known: Collection[str]) -> Iterator[Slip]:
    """For another program's format, in which a key that we do not know is no error."""
    absent = [key for key in known if key not in written]
    for key in written:
        if key not in known and (meant := next((each for each in absent if resembles(str(key), each)), None)):
            yield (*at, key), f"`{key}` is not read, and `{meant}` is not set.", f"Did you mean `{meant}`?"


def resembles(written: str, key: str) -> bool:
    """They differ by case, width and separators, and by one letter; a long name, by two."""
    one, other = (re.sub("[ _-]", "", normalize("NFKC", each).lower()) for each in (written, key))
    allowed = 1 if len(other) < 14 else 2
    if abs(len(one) - len(other)) > allowed:
        return False
    alike = sum(block.size for block in difflib.SequenceMatcher(None, one, other).get_matching_blocks())
    return max(len(one), len(other)) - alike <= allowed or sorted(one) == sorted(other)


def _plain(value: object) -> object:
    return str(value) if isinstance(value, str) else value


@cache
def _shape(annotation: object) -> _Shape:
    kinds = tuple(_kinds(annotation))
    for kind in kinds:
        if get_origin(kind) in (dict, Mapping):
            key, item = get_args(kind)
            return _Shape(
                kinds, dict.fromkeys(get_args(key) if get_origin(key) is Literal else (), item), item
            )
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            keys = {field.alias or name: field.annotation for name, field in kind.model_fields.items()}
            return _Shape(kinds, keys, lenient=kind.model_config.get("extra") != "forbid")
    return _Shape(kinds, {})


def _kinds(annotation: object) -> Iterator[object]:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        yield from map(type, parts)
    elif origin in (None, dict, Mapping):
        yield annotation
    else:  # a union, a list or a tuple
        for part in parts[:1] if origin is Annotated else parts:
            yield from _kinds(part)
