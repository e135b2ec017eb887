"""Commands that read a release."""

from pathlib import Path
from typing import Annotated

import typer

from ..common.app import Result, command, new_app
from ..common.trust import PublicKeyOption, TrustOption

app = new_app("")


@command(app, "verify", "omnia-guest verify dist/latest --key release.pub")
def verify(
    release: Annotated[Path, typer.Argument(help="The release's folder.")],
    key: PublicKeyOption = None,
    trust: TrustOption = None,
) -> Result:
    """Check a release's signatures and files, offline."""
    from ...evidence.trust import load_trust
    from ...evidence.verify import verify_release
    from ..common.releases import describe

    return describe(verify_release(release, load_trust(key=key, trust=trust)))
