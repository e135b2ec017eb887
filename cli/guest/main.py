"""The entry point of omnia-guest."""

from collections.abc import Sequence

from ..common.app import new_app, start
from . import cluster, evidence

app = new_app(
    "Verify a guest release, and turn VMs made from it into Omnia's Service Kubernetes control plane."
)
for part in (evidence, cluster):
    app.add_typer(part.app)


def main(argv: Sequence[str] | None = None) -> int:
    return start(app, "omnia-guest", argv)
