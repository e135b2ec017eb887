"""Raw QEMU arguments in a definition. They come last on the command line, so they win."""

import re
from collections.abc import Sequence
from itertools import pairwise

from . import cpus
from .definition import Definition, machine_family

# Options that change a judged fact in ways that we do not follow.
_BLURRED = {
    "bios": ("firmware", "secure_boot"),
    "pflash": ("firmware", "secure_boot"),
    "smp": ("vcpus",),
    "m": ("memory_mib",),
}
_ADDING = ("device", "drive", "blockdev", "nic", "net", "set", "readconfig")


def apply(definition: Definition, words: Sequence[str], line: int | None) -> None:
    seen = []
    for word, value in pairwise(words):
        option = word.lstrip("-") if word.startswith("-") else ""
        first, *rest = value.split(",")
        if option == "cpu":
            definition.state("cpu_model", first, line)
            definition.state("cpu_flags", cpus.flags_of(first, cpus.changes_in(rest)), line)
        elif option in ("machine", "M"):
            if not (kind := re.search(r"(?:^|(?:^|,)type=)([^,=]+)(?:,|$)", value)):
                continue
            definition.state("machine", machine_family(kind[1]), line)
        elif option in _BLURRED:
            for fact in _BLURRED[option]:
                definition.state(fact, None, line)
        elif option not in _ADDING:
            continue
        seen.append(f"-{option}")
    if seen:
        message = (
            f"Raw QEMU arguments ({' '.join(dict.fromkeys(seen))}) override the definition or add to it."
        )
        fix = "Use the platform's own settings. `omnia-guest validate` judges what the guest really has."
        definition.warn("args", message, fix, line)
