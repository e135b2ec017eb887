"""Serve the modules and names that a release offered and that have since moved, from table.txt.

The table is read only once a look-up has failed, so code that uses today's names never pays for it.
"""

import sys
from functools import cache, partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

_PREFIX = "omnia_guest."


def install() -> None:
    """For each top folder that a module has left. Python imports a folder before anything in it."""
    if _FINDER not in sys.meta_path:
        sys.meta_path.append(_FINDER)


def serve(module: str) -> None:
    """For each module that is still there, and that a name has left."""
    vars(sys.modules[module])["__getattr__"] = partial(_moved_name, module)


@cache
def _table() -> dict[str, str]:
    lines = Path(__file__).with_name("table.txt").read_text("utf-8").splitlines()
    pairs = (line.split() for line in lines if line and not line.startswith("#"))
    return {_PREFIX + old: _PREFIX + new for old, new in pairs}


def _moved_name(module: str, name: str) -> object:
    if name.startswith("_") or not (place := _table().get(f"{module}:{name}")):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    home, _, there = place.partition(":")
    return getattr(import_module(home), there)


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.startswith(_PREFIX) and any(
            old.startswith((f"{name}:", f"{name}.")) or old == name for old in _table()
        ):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        """A module that moved whole is that very module. One that was split stays empty, and serves names."""
        name = module.__name__
        if name in _table():
            sys.modules[name] = import_module(_table()[name])
        else:
            serve(name)
            vars(module)["__all__"] = [
                old.partition(":")[2] for old in _table() if old.startswith(f"{name}:")
            ]


_FINDER = _Finder()
