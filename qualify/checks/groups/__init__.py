"""The checks of each further group: a module with the group's name, which holds its `CHECKS`."""

import pkgutil
from collections.abc import Callable, Collection
from importlib import import_module

from ...lab.scenario_state import Bench


def checks(taken: Collection[str] = ()) -> dict[str, Callable[[Bench], str]]:
    modules = (import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__))
    found: dict[str, Callable[[Bench], str]] = {}
    for module in modules:
        if twice := module.CHECKS.keys() & {*taken, *found}:
            raise ValueError(f"{module.__name__} must rename {', '.join(sorted(twice))}: the name is taken.")
        found |= module.CHECKS
    return found
