"""Turn a qualified candidate into a release. It appears whole, by rename, or not at all."""

import os
import re
import secrets
import shutil
import time
from pathlib import Path

from ..core import files
from ..core.findings import Failure, Finding, Stage
from ..profiles.catalog import FIRST_GROUP
from . import bundle, layout, verify
from .keys import Signer
from .trust import Trust

KEPT_DEVELOPMENT_RELEASES = 3
_DEVELOPMENT = re.compile(r".+-dev\.\d{14}\.[0-9a-f]{4}")


def development_version(base: str) -> str:
    return f"{base}-dev.{time.strftime('%Y%m%d%H%M%S', time.gmtime())}.{secrets.token_hex(2)}"


def publish(candidate: Path, dist: Path, signer: Signer, trust: Trust) -> verify.Verified:
    """The candidate is left as it was."""
    checked = verify.verify_candidate(candidate, trust)
    if not checked.qualifies(FIRST_GROUP):
        message = f"The candidate has no qualified record for {FIRST_GROUP}."
        raise Failure(Finding(Stage.ARTIFACT, message, "Run `omnia-release qualify` on it first."))
    final = dist / layout.release_name(checked.version)
    with files.lock(dist / ".lock", stage=Stage.ARTIFACT, timeout=600):
        if final.exists():
            fix = "Build under a new version: a release is never overwritten."
            raise Failure(Finding(Stage.ARTIFACT, f"{final} exists already.", fix, field="version"))
        with files.staged(final) as folder:
            shutil.copytree(checked.folder, folder, copy_function=_link_or_copy, dirs_exist_ok=True)
            _seal(folder, checked, signer)
            verify.verify_release(folder, trust)
            for name in layout.file_names(folder):
                files.sync(folder / name)
        files.point(dist / "latest", final.name)
        _prune(dist)
        return verify.verify_release(final, trust, disks=False)


def _seal(folder: Path, checked: verify.Verified, signer: Signer) -> None:
    digests = {
        name: checked.digests.get(name) or files.sha256(folder / name) for name in layout.file_names(folder)
    }
    files.write(folder / layout.CHECKSUMS, "".join(f"{sha}  {name}\n" for name, sha in digests.items()))
    digests[layout.CHECKSUMS] = files.sha256(folder / layout.CHECKSUMS)
    predicate = {"purl": f"pkg:generic/omnia-guest@{checked.version}", "releaseId": checked.version}
    bundle.write(
        folder / layout.RELEASE, bundle.Statement(verify.RELEASE_PREDICATE, digests, predicate), signer
    )


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def _prune(dist: Path) -> None:
    releases = [path for path in dist.iterdir() if _DEVELOPMENT.fullmatch(path.name)]
    releases.sort(key=lambda path: path.stat().st_mtime)
    for old in releases[:-KEPT_DEVELOPMENT_RELEASES]:
        # Moved aside first, so that no half-removed release is ever seen.
        with files.scratch(dist) as trash:
            old.rename(trash / old.name)
