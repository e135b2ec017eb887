"""The scenarios of each further group: a module with the group's name, which holds its `SUITES`."""

import pkgutil
from importlib import import_module

from ..scenario import Scenario


def suites() -> dict[str, dict[str, list[Scenario]]]:
    names = (each.name for each in pkgutil.iter_modules(__path__))
    found = {name: import_module(f"{__name__}.{name}").SUITES for name in names}
    for group, own in found.items():
        for each in (scenario for suite in own.values() for scenario in suite):
            if each.group != group or not each.control_plane:  # else it would sign another group's record
                raise ValueError(f"The scenario {each.name} needs group={group!r}, and a control_plane.")
    return found
