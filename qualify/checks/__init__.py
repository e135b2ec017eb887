"""Each check takes the bench, and returns what it saw or raises `AssertionError`."""

from collections.abc import Callable

from ..bench import Bench
from . import boot, handover

CHECKS: dict[str, Callable[[Bench], str]] = {
    "boot": boot.boot,
    "secure-boot": boot.secure_boot,
    "root-grown": boot.root_grown,
    "no-failed-unit": boot.no_failed_unit,
    "undisturbed": boot.undisturbed,
    "console": boot.clean_console,
    "validate": handover.validate,
    "configure": handover.configure,
    "hardware-as-declared": handover.hardware_as_declared,
}
