"""Judge the figures against the targets. A row whose figures are missing says so."""

from collections.abc import Iterator, Sequence

from .ours import KUBERNETES_STEP
from .setting import Figures

# The peers are given our Kubernetes files, so the time to make those is added to theirs.
_GIVEN = f"empty: {KUBERNETES_STEP}"
_BASELINE = (_GIVEN, "baseline: diskimage-builder", "baseline: mkfs", "baseline: qemu-img")
_RATIOS: list[tuple[str, str, Sequence[str], float]] = [
    ("to the raw disk, empty stage cache / baseline", "empty", _BASELINE, 0.6),
    ("the same / mkosi", "empty", (_GIVEN, "mkosi: mkosi", "mkosi: mkfs"), 1),
    ("after editing a configuration element / baseline", "edited", _BASELINE, 0.15),
    ("compressing both formats / qemu-img convert -c", "compress", ["baseline: qemu-img"], 0.7),
    ("rebuild with nothing changed / baseline", "unchanged", _BASELINE, 0.02),
    ("power-on to SSH / a plain Debian guest", "boot", ["plain boot"], 0.6),
    ("omnia-guest --help / an empty typer program", "help", ["typer"], 1.5),
    ("the same / that program without rich, as ours is", "help", ["typer without rich"], 1.5),
]
_MEGABYTES = [("the qcow2", "qcow2", 400), ("our own process's peak memory", "memory", 300)]


def table(figures: Figures) -> str:
    rows = [("Work", "Ours", "Theirs", "Ratio", "At most", "Result"), ("---",) * 6, *_rows(figures)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def missed(figures: Figures) -> list[str]:
    return [row[0] for row in _rows(figures) if row[-1] == "missed"]


def _rows(figures: Figures) -> Iterator[tuple[str, ...]]:
    for title, own, parts, target in _RATIOS:
        if not {own, *parts} <= set(figures):
            yield title, "", "", "", f"{target:g}", "not measured"
            continue
        theirs = sum(figures[part] for part in parts)
        ratio = figures[own] / theirs
        yield (
            title,
            f"{figures[own]:.3g} s",
            f"{theirs:.3g} s",
            f"{ratio:.3f}",
            f"{target:g}",
            _met(ratio, target),
        )
    for title, own, limit in _MEGABYTES:
        if own in figures:
            yield (
                title,
                f"{figures[own] / 1e6:.0f} MB",
                "",
                "",
                f"{limit} MB",
                _met(figures[own] / 1e6, limit),
            )
        else:
            yield title, "", "", "", f"{limit} MB", "not measured"


def _met(value: float, target: float) -> str:
    return "met" if value <= target else "missed"
