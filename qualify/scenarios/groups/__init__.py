"""The scenarios of each further group: a module with the group's name, which holds its `SUITES`."""

import pkgutil
from importlib import import_module

from ..scenario import Scenario


def suites() -> dict[str, dict[str, list[Scenario]]]:
    names = (each.name for each in pkgutil.iter_modules(__path__))
    return {name: import_module(f"{__name__}.{name}").SUITES for name in names}
