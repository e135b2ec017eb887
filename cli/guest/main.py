"""The entry point of omnia-guest."""

import sys
from collections.abc import Sequence

from ..common.app import new_app, start
from . import access, cluster, delivery, evidence, hardware, inventory, maintenance, refusals, workers

app = new_app(
    "Verify a guest release, and turn VMs made from it into Omnia's Service Kubernetes control plane.",
    "omnia-guest verify dist/latest --key release.pub",
    "omnia-guest seed --site site.yml",
    "omnia-guest configure --site site.yml",
)
for part in (evidence, hardware, inventory, delivery, cluster, access, workers, maintenance):
    app.add_typer(part.app)


def main(argv: Sequence[str] | None = None) -> int:
    return refusals.refuse(sys.argv[1:] if argv is None else argv) or start(app, "omnia-guest", argv)
