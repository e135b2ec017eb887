"""The builder's own code by digest: a change to how a stage works is a change to its inputs."""

import ast
from collections.abc import Iterator
from functools import cache
from importlib import resources
from importlib.util import resolve_name
from pathlib import Path, PurePosixPath

from ...core import files
from ...profiles import guest

_PACKAGE = "omnia_guest.builder"
_FOLDER = Path(str(resources.files(_PACKAGE)))


@cache
def source_digests() -> dict[str, str]:
    """Of every file at any depth, by its path in the builder's folder."""
    found = (path for path in _FOLDER.rglob("*") if path.suffix in (".py", ".sh", ".yml"))
    own = {str(path.relative_to(_FOLDER)): files.sha256(path) for path in found}
    return own | {"profiles/guest.py": files.sha256(Path(guest.__file__))}


def reached_from(*modules: str) -> dict[str, str]:
    """The digests of these modules, and of all in the builder that they use, however indirectly."""
    found: dict[str, str] = {}
    waiting = [_file_of(module) or module for module in modules]
    while waiting:
        if (name := waiting.pop()) not in found:
            found[name] = source_digests()[name]
            waiting += _used_by(name) if name.endswith(".py") else []
    return found


def _file_of(module: str) -> str | None:
    path = module.removeprefix(f"{_PACKAGE}.").replace(".", "/")
    return next((name for name in (f"{path}.py", f"{path}/__init__.py") if name in source_digests()), None)


@cache
def _used_by(name: str) -> list[str]:
    def mentioned(node: ast.AST) -> Iterator[str | None]:
        if isinstance(node, ast.Import):
            yield from (_file_of(each.name) for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), ".".join((_PACKAGE, *folder.parts)))
            yield from (_file_of(f"{module}.{each.name}") or _file_of(module) for each in node.names)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):  # a script or table beside it
            yield str(folder / PurePosixPath(node.value).name)

    folder, nodes = PurePosixPath(name).parent, ast.walk(ast.parse((_FOLDER / name).read_bytes()))
    return [each for node in nodes for each in mentioned(node) if each in source_digests()]
