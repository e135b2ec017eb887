"""Check requests and replies against Proxmox's API schemas. They are AGPL, so they are not in this tree."""

import json
import os
import re
from functools import cache
from pathlib import Path

VARIABLE = "OMNIA_PROXMOX_SCHEMAS"
FOLDER = Path(os.environ.get(VARIABLE) or Path(__file__).parents[3] / "shared" / "samples" / "proxmox")
VERSIONS = ("8.4", "9.1")
ABSENT = f"Proxmox's API schemas are not here: name their folder in {VARIABLE}"
# Formats that the schemas only name, as Proxmox's source defines them.
_LABEL = r"[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?"
_VOLUME = r"[a-z][a-z0-9_.-]*[a-z0-9]:.+"
FORMATS = {
    "dns-name": rf"({_LABEL}\.)*{_LABEL}",
    "mac-addr": r"[a-fA-F0-9][02468aceACE](:[a-fA-F0-9]{2}){5}",
    "pve-node": _LABEL,
    "pve-qm-boot": r"order=[a-z]+\d+(;[a-z]+\d+)*",
    "pve-volume-id-or-absolute-path": _VOLUME,
    "pve-volume-id-or-qm-path": _VOLUME,
}
_JSON = {"object": dict, "array": list, "string": str, "integer": int, "number": (int, float), "boolean": int}


@cache
def endpoints(version):
    """None if the schema is absent. A folder named in the environment must hold it."""
    path = FOLDER / f"api-{version}.json"
    return json.loads(path.read_text())["endpoints"] if path.exists() or VARIABLE in os.environ else None


def request_problems(operation, values):
    """`values` holds the path's parameters too."""
    problems = {} if operation.get("allowtoken") else {"token": "not allowed"}
    return problems | _object_problems(operation["parameters"].get("properties", {}), values)


def reply_problems(schema, value, at="data"):
    if value is None:
        return {} if schema.get("optional") or schema["type"] == "null" else {at: "is missing"}
    if not isinstance(value, _JSON.get(schema.get("type"), object)):
        return {at: f"is no {schema['type']}"}
    parts = [(at, schema["items"], item) for item in value] if "items" in schema else []
    for key, inner in schema.get("properties", {}).items():
        parts.append((f"{at}.{key}", inner, value.get(key)))
    return {
        key: text for name, inner, part in parts for key, text in reply_problems(inner, part, name).items()
    }


def _object_problems(properties, values):
    required = [key for key, each in properties.items() if not each.get("optional") and "alias" not in each]
    problems = {
        key: "is missing" for key in required if key not in values and "default" not in properties[key]
    }
    for key, value in values.items():
        schema = properties.get(key) or properties.get(re.sub(r"\d+$", "[n]", key))
        if not schema:
            problems[key] = "is not defined in the schema"
        elif schema.get("requires", key) not in values:
            problems[key] = f"requires {schema['requires']}"
        elif problem := _value_problem(schema, value):
            problems[key] = problem
    return problems


def _value_problem(schema, text):
    shape = schema.get("format")
    if isinstance(shape, dict):
        return ", ".join(
            f"{key} {why}" for key, why in _object_problems(shape, _options(shape, text)).items()
        )
    patterns = [
        {"integer": r"-?\d+", "boolean": "[01]"}.get(schema.get("type")),
        schema.get("pattern", "").replace("(?^:", "(?:"),
        FORMATS.get(shape),
    ]
    if wrong := [each for each in patterns if each and not re.fullmatch(each, text)]:
        return f"does not match {wrong[0]}"
    if text not in schema.get("enum", [text]) or len(text) > schema.get("maxLength", len(text)):
        return "is not an allowed value"
    if schema.get("type") == "integer":
        inside = float(schema.get("minimum", "-inf")) <= int(text) <= float(schema.get("maximum", "inf"))
        return None if inside else "is out of range"
    return None


def _options(shape, text):
    """A property string, such as `virtio=MAC,bridge=vmbr0`."""
    values = {}
    for part in text.split(","):
        key, named, value = part.partition("=")
        if not named:
            key, value = next(name for name, each in shape.items() if each.get("default_key")), part
        if alias := shape.get(key, {}).get("keyAlias"):
            values[alias] = key
        values[shape.get(key, {}).get("alias", key)] = value
    return values
