"""Read YAML's values as the person meant them, wherever only one meaning is possible."""

import ast
import re
import unicodedata
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml.constructor import ConstructorError, RoundTripConstructor
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

T = TypeVar("T")
_TAG = "tag:yaml.org,2002:"
_UNSEEN = "\xa0\u200b\ufeff"
_CURLY = re.compile("[\u201c\u201e]([^\u201c\u201d]*)[\u201c\u201d]|\u2018([^\u2018\u2019]*)\u2019")


class _Typed:
    """A number that `str` spells as its file does: 007 may be a name, and 2.10 is not version 2.1."""

    text: str

    def __str__(self) -> str:
        return self.text


class _Int(_Typed, int):
    pass


class _Float(_Typed, float):
    pass


class Bare(str):
    """A key with no colon, as both of `{a:1, b}` are."""


def is_bare(mapping: MappingNode, key: Node, value: Node) -> bool:
    """`{a:}` is not: the parser takes its colon for a part of the key."""
    if not (mapping.flow_style and isinstance(key, ScalarNode) and value.value == ""):
        return False
    start, mark = key.end_mark.index - 1, value.start_mark
    return mark.index == value.end_mark.index and ":" not in mark.buffer[start : mark.index].partition("#")[0]


class Constructor(RoundTripConstructor):
    """Keys and dates are text, and numbers keep their spelling."""

    def flatten_mapping(self, node: MappingNode) -> Any:
        for key, value in node.value:
            if isinstance(key, ScalarNode) and key.tag != f"{_TAG}merge":
                key.tag = _TAG + ("bare" if is_bare(node, key, value) else "str")
                if node.flow_style and not key.style:
                    key.value = key.value.removesuffix(":")
        return super().flatten_mapping(node)

    def construct_object(self, node: Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ConstructorError(None, None, "this value cannot be read", node.start_mark) from None

    def _bare(self, node: ScalarNode) -> Bare:
        return Bare(self._text(node))

    def _bool(self, node: ScalarNode) -> bool:
        return bool(self.construct_yaml_bool(node))  # the parser's own gives an int if it has an anchor

    def _text(self, node: ScalarNode) -> str:
        text = str(self.construct_scalar(node))
        if text.isascii():
            return text
        if not node.style:  # a web page or a word processor added these
            text = text.strip(_UNSEEN)
            text = quoted[1] or quoted[2] or "" if (quoted := _CURLY.fullmatch(text)) else text
        # JSON escapes one character above U+FFFF as two.
        return text.encode("utf-16", "surrogatepass").decode("utf-16")

    def _number(self, node: ScalarNode) -> object:
        whole = node.tag == f"{_TAG}int"
        try:
            value = int(self.construct_yaml_int(node)) if whole else float(self.construct_yaml_float(node))
        except (ValueError, IndexError):  # the parser also takes `0x_` and `._` for numbers
            return self._text(node)
        if str(value) == node.value:
            return value
        typed = _Int(value) if whole else _Float(value)
        typed.text = node.value
        return typed


for _kind in ("str", "timestamp", "value"):
    Constructor.add_constructor(_TAG + _kind, Constructor._text)
for _kind in ("int", "float"):
    Constructor.add_constructor(_TAG + _kind, Constructor._number)
Constructor.add_constructor(_TAG + "bare", Constructor._bare)
Constructor.add_constructor(_TAG + "bool", Constructor._bool)


def validated(validate: Callable[[Any], T], value: object) -> T:
    """Validate plain data, respelling in place each value that is refused only for its form.

    The models stay strict, for they also read what programs wrote and signed.
    """
    root = [value]
    while True:
        try:
            return validate(root[0])
        except ValidationError as invalid:
            if not sum(_respell(root, error) for error in invalid.errors()):
                raise


def _respell(root: list[Any], error: ErrorDetails) -> bool:
    holder: Any = root
    key: str | int = 0
    for step in error["loc"]:  # some steps are a model's own, and not in the file
        inner = holder[key]
        if step in (inner if isinstance(inner, dict) else range(len(inner)) if type(inner) is list else ()):
            holder, key = inner, step
    if holder[key] is not error["input"] or (meant := _meant(error)) is None:
        return False
    holder[key] = meant
    return True


def _meant(error: ErrorDetails) -> object:
    kind, value = error["type"], error["input"]
    if kind == "literal_error" and isinstance(value, str):
        choices = ast.literal_eval(f"[{error['ctx']['expected'].replace(' or ', ', ')}]")
        return next((each for each in choices if each != value and _word(each) == _word(value)), None)
    if kind in ("string_type", "path_type") and isinstance(value, int | float):
        return None if isinstance(value, bool) else str(value)
    # `a, b` may be one value or two.
    if kind in ("list_type", "tuple_type") and isinstance(value, str | int | float):
        return None if re.search(r"[\s,]", str(value)) else [value]
    return None


def _word(value: object) -> str:
    return re.sub("[ _-]", "", unicodedata.normalize("NFKC", str(value)).lower())
