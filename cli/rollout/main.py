"""The entry point of omnia-rollout."""

from collections.abc import Sequence

from ...core.findings import Owner
from ..common.app import new_app, start
from . import compute, oim, planning, records

app = new_app(
    "Upgrade and roll back the OIM pair and compute Scalable Units (SUs), one gated step at a time.",
    "omnia-rollout plan --mapping pxe_mapping_file.csv",
    "omnia-rollout compute upgrade --update update.yml --dry-run",
    "omnia-rollout status",
)
app.add_typer(planning.app)
app.add_typer(records.app)
app.add_typer(oim.app, name="oim")
app.add_typer(compute.app, name="compute")


def main(argv: Sequence[str] | None = None) -> int:
    return start(app, "omnia-rollout", argv, Owner.OPERATOR)
