"""Time the sides of a comparison in turns, and judge their ratio against its target."""

import argparse
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

Rounds = dict[str, list[float]]  # each figure, once for each round


def add_rounds(parser: argparse.ArgumentParser, default: int = 3) -> None:
    choices = range(1, 100)
    parser.add_argument("--rounds", type=int, default=default, choices=choices, metavar="N", help="of each")


def in_turns(rounds: int, sides: Sequence[Callable[[], Mapping[str, float]]]) -> Rounds:
    figures: Rounds = {}
    for _ in range(rounds):
        for side in sides:
            for name, value in side().items():
                figures.setdefault(name, []).append(value)
                print(f"{value:14,.2f}  {name}", flush=True)
    return figures


def spread(values: Sequence[float], unit: str = "") -> str:
    ends = f" ({min(values):.3g} to {max(values):.3g})" if values[1:] else ""
    return f"{median(values):.3g}{unit}{ends}"


@dataclass(frozen=True)
class Target:
    work: str
    ours: str
    theirs: Sequence[str]  # added up. With none, `most` is in MB.
    most: float

    def row(self, figures: Rounds) -> tuple[str, ...]:
        """A ratio is taken within each round, and judged by its median. A size is judged by its largest."""
        if not {self.ours, *self.theirs} <= set(figures):
            return self.work, "", "", "", f"{self.most:g}", "not measured"
        own = figures[self.ours]
        if not self.theirs:
            size = max(own) / 1e6
            return self.work, f"{size:.0f} MB", "", "", f"{self.most:g} MB", self._verdict(size)
        other = [sum(parts) for parts in zip(*(figures[name] for name in self.theirs), strict=False)]
        ratios = [ours / theirs for ours, theirs in zip(own, other, strict=False)]
        shown = spread(own, " s"), spread(other, " s"), spread(ratios)
        return self.work, *shown, f"{self.most:g}", self._verdict(median(ratios))

    def _verdict(self, value: float) -> str:
        return "met" if value <= self.most else "missed"


def report(targets: Iterable[Target], figures: Rounds) -> int:
    """Print the table. Returns the exit code: 1 if a target is missed."""
    rows = [target.row(figures) for target in targets]
    for row in [("Work", "Ours", "Theirs", "Ratio", "At most", "Result"), ("---",) * 6, *rows]:
        print(f"| {' | '.join(row)} |")
    return int(any(row[-1] == "missed" for row in rows))
