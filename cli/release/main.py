"""The entry point of omnia-release."""

from collections.abc import Sequence

from ...core.findings import Owner
from ..common.app import new_app, start
from . import advisories, build, diff, explore, history, host, lab, publishing, push, store, withdraw

app = new_app(
    "Build, qualify and publish the guest.", "omnia-release doctor", "omnia-release run --suite smoke"
)
for part in (host, publishing, push, withdraw, build, advisories, diff, store, lab, history, explore):
    app.add_typer(part.app)


def main(argv: Sequence[str] | None = None) -> int:
    return start(app, "omnia-release", argv, Owner.RELEASE_ENGINEER)
