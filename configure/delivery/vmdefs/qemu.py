"""QEMU's CPU models, and its raw arguments, which come last on the command line and so win."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

from .definition import Definition, machine_family

_V2 = {"cx16", "lahf_lm", "pni", "popcnt", "sse4_1", "sse4_2", "ssse3"}
_AVX = _V2 | {"aes", "avx", "xsave"}
_V3 = _AVX | {"abm", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe"}
_V4 = _V3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}
TRACKED = frozenset(_V4)  # of any other flag, a model's name tells us nothing

# The first match counts. A suffix such as -IBRS or -v2 changes none of these flags.
_MODELS: list[tuple[str, set[str]]] = [
    ("486|athlon|pentium(2|3|pro)?", set()),
    ("kvm32|qemu32|coreduo|opteron_g1|cpu64-rhel5", {"pni"}),
    ("n270", {"pni", "ssse3", "lahf_lm", "movbe"}),
    ("kvm64", {"cx16", "pni"}),
    ("default|qemu64|opteron_g2|cpu64-rhel6", {"cx16", "lahf_lm", "pni"}),
    ("conroe", {"lahf_lm", "pni", "ssse3"}),
    ("core2duo", {"cx16", "lahf_lm", "pni", "ssse3"}),
    ("penryn", {"cx16", "lahf_lm", "pni", "sse4_1", "ssse3"}),
    ("phenom|opteron_g3", {"abm", "cx16", "lahf_lm", "pni", "popcnt"}),
    ("westmere|x86-64-v2-aes", _V2 | {"aes"}),
    ("nehalem|x86-64-v2", _V2),
    ("snowridge|denverton", _V2 | {"aes", "movbe", "xsave"}),
    ("sandybridge", _AVX),
    ("ivybridge", _AVX | {"f16c"}),
    ("opteron_g4", _AVX | {"abm"}),
    ("opteron_g5", _AVX | {"abm", "f16c", "fma"}),
    ("knightsmill", _V3 | {"avx512cd", "avx512f"}),
    (
        "(skylake|cascadelake|icelake)-server|cooperlake|(sapphire|granite)rapids|epyc-(genoa|turin)|x86-64-v4",
        _V4,
    ),
    ("dhyana", _V3 - {"aes"}),
    ("haswell|broadwell|(skylake|icelake)-client|epyc|(sierra|clearwater)forest|x86-64-v3", _V3),
]
_SPELLINGS = {"sse3": "pni"}


def flags_of(model: str, changes: Iterable[tuple[str, bool]] = ()) -> list[str] | None:
    """The model's flags after each (flag, on). None for the host's CPU, or a model that we do not know."""
    known = (flags for names, flags in _MODELS if re.fullmatch(f"({names})(-.+)?", model.lower()))
    if (found := next(known, None)) is None:
        return None
    return changed(found, changes)


def changed(start: Iterable[str], changes: Iterable[tuple[str, bool]]) -> list[str]:
    flags = set(start)
    for name, on in changes:
        flag = re.sub("[.-]", "_", name.lower())
        (flags.add if on else flags.discard)(_SPELLINGS.get(flag, flag))
    return sorted(flags)


def changes_in(words: Iterable[str]) -> list[tuple[str, bool]]:
    """QEMU's and Proxmox's `+flag`, `-flag`, `flag`, `flag=on` and `flag=off`."""
    pairs = (word.strip().partition("=") for word in words if word.strip())
    return [
        (name.lstrip("+-"), not name.startswith("-") and value != "off")
        for name, _, value in pairs
        if value in ("", "on", "off")
    ]


# Options that change a judged fact in ways that we do not follow.
_BLURRED = {
    "bios": ("firmware", "secure_boot"),
    "pflash": ("firmware", "secure_boot"),
    "smp": ("vcpus",),
    "m": ("memory_mib",),
}
_ADDING = ("device", "drive", "blockdev", "nic", "net", "set", "readconfig", "boot")


def apply_arguments(definition: Definition, words: Sequence[str], line: int | None) -> None:
    seen = []
    for word, value in pairwise(words):
        option = word.lstrip("-") if word.startswith("-") else ""
        first, *rest = value.split(",")
        if option == "cpu":
            definition.required_flags = []
            definition.state("cpu_model", first, line)
            definition.state("cpu_flags", flags_of(first, changes_in(rest)), line)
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
