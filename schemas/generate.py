"""Write a JSON Schema for each format in formats.yml. `make schemas` runs this."""

import ast
import json
import sys
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from omnia_guest.core import documents
from omnia_guest.core.findings import Finding
from pydantic import BaseModel, ConfigDict

HERE = Path(__file__).parent
_NOT_OURS = {"build", "dist", "schemas", "tests"}


class Output(BaseModel):
    """What every command prints with --json. Each command adds keys of its own."""

    model_config = ConfigDict(extra="allow")

    format: Literal[1]
    ok: bool
    findings: list[Finding]


def registered() -> dict[str, str]:
    return dict(documents.read_yaml(HERE / "formats.yml").data)


def unregistered() -> list[str]:
    """Models that declare a `format` version and have no line in formats.yml."""
    folders = (each for each in HERE.parent.iterdir() if each.name[0] != "." and each.name not in _NOT_OURS)
    found = set()
    for path in (path for folder in folders for path in folder.rglob("*.py")):
        if "format: " not in (source := path.read_text()):
            continue
        module = ".".join(path.relative_to(HERE.parent).with_suffix("").parts).removesuffix(".__init__")
        for node in ast.parse(source).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_") and _is_versioned(node):
                found.add(f"{module}:{node.name}")
    listed = [_model(place) for place in registered().values()]
    return sorted(place for place in found if not any(issubclass(each, _model(place)) for each in listed))


def texts() -> dict[str, str]:
    """Each schema, by its file's name."""
    models = {"output": Output} | {name: _model(place) for name, place in registered().items()}
    written = {}
    for name, model in models.items():
        schema = model.model_json_schema()
        version = schema["properties"]["format"]["const"]
        head = {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "$id": f"urn:omnia-guest:schema:{name}:v{version}",
        }
        written[f"{name}.v{version}.json"] = json.dumps(head | schema, indent=2) + "\n"
    return written


def _is_versioned(node: ast.ClassDef) -> bool:
    fields = (ast.unparse(each) for each in node.body if isinstance(each, ast.AnnAssign))
    return any(field.startswith("format: Literal[1") for field in fields)


def _model(place: str) -> Any:
    module, _, name = place.partition(":")
    return getattr(import_module(f"omnia_guest.{module}"), name)


if __name__ == "__main__":
    for file, text in texts().items():
        (HERE / file).write_text(text)
    if missing := unregistered():
        sys.exit("Add a line to schemas/formats.yml for each of: " + ", ".join(missing))
