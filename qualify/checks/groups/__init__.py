"""The checks of each further group: a module with the group's name, which holds its `CHECKS`."""

import pkgutil
from collections.abc import Callable
from importlib import import_module

from ...lab.scenario_state import Bench


def checks() -> dict[str, Callable[[Bench], str]]:
    modules = (import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__))
    return {name: check for module in modules for name, check in module.CHECKS.items()}
