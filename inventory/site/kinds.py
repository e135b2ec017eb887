"""What a change to each key of site.yml does. A key says so where it is declared."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo


class Kind(StrEnum):
    APPLIED = "applied"  # `configure` carries a change to running guests
    FIXED = "fixed"  # once a node has joined, a change is refused
    SEED_ONLY = "seed only"  # only a new VM can take it; `configure` refuses a guest that differs


@dataclass(frozen=True)
class Declared:
    kind: Kind
    meaning: str
    default: str = ""  # in words, where the model's own default does not say it
    local: bool = False  # it steers the commands, and puts nothing in a guest


def applied(meaning: str, default: str = "") -> Declared:
    return Declared(Kind.APPLIED, meaning, default)


def local(meaning: str, default: str = "") -> Declared:
    return Declared(Kind.APPLIED, meaning, default, local=True)


def fixed(meaning: str, default: str = "") -> Declared:
    return Declared(Kind.FIXED, meaning, default)


def seed_only(meaning: str, default: str = "") -> Declared:
    return Declared(Kind.SEED_ONLY, meaning, default)


def declarations(model: type[BaseModel], within: str = "") -> Iterator[tuple[str, Declared, FieldInfo]]:
    """Each dotted key. A declaration covers all that is under its key."""
    for name, field in model.model_fields.items():
        if declared := next((each for each in field.metadata if isinstance(each, Declared)), None):
            yield within + name, declared, field
            continue
        kinds = (field.annotation, *get_args(field.annotation))
        inner = next((each for each in kinds if isinstance(each, type) and issubclass(each, BaseModel)), None)
        if inner is None:
            raise TypeError(f"{within}{name} is not declared as applied, fixed or seed only")
        yield from declarations(inner, f"{within}{name}.")


def stated(model: BaseModel, within: str = "") -> Iterator[str]:
    """The declared keys that a file or a flag has set."""
    for name in model.model_fields_set:
        value = getattr(model, name)
        if any(isinstance(each, Declared) for each in type(model).model_fields[name].metadata):
            yield from [within + name] if value is not None else []
        else:
            for inner in value if isinstance(value, list) else [value]:
                yield from stated(inner, f"{within}{name}.")
