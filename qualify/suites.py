"""The scenarios, and the suites that group them."""

from collections.abc import Sequence

from ..core.findings import Failure, Finding, Stage
from .hardware import Hardware
from .scenario import Scenario

ONE_NODE = Scenario(
    name="one-node",
    summary="One guest with Secure Boot enforced becomes a ready control plane.",
    guests=[Hardware(secure_boot=True)],
    checks=[
        *("boot", "secure-boot", "root-grown", "no-failed-unit"),
        *("configure", "hardware-as-declared", "undisturbed", "console"),
    ],
    criteria=["AC-002", "AC-003"],
)


def suites() -> dict[str, list[Scenario]]:
    return {"smoke": [ONE_NODE]}


def suite(name: str) -> list[Scenario]:
    known = suites()
    if name not in known:
        fix = f"Name one of: {', '.join(known)}."
        raise Failure(Finding(Stage.INPUT, f"There is no suite {name!r}.", fix, field="suite"))
    return known[name]


def every_scenario() -> dict[str, Scenario]:
    return {scenario.name: scenario for scenarios in suites().values() for scenario in scenarios}


def pick(names: Sequence[str]) -> list[Scenario]:
    known = every_scenario()
    fix = f"Name one of: {', '.join(known)}."
    if unknown := [name for name in names if name not in known]:
        raise Failure(
            *(
                Finding(Stage.INPUT, f"There is no scenario {name!r}.", fix, field="scenario")
                for name in unknown
            )
        )
    return [known[name] for name in dict.fromkeys(names)]
