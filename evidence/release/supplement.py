"""A supplement: records made after publishing, in a folder of their own and bound to the disk's digest.

It is laid out as a candidate's records are, so `record.write` fills it. It never changes a release's grade.
"""

from pathlib import Path

from ...core import files, paths
from ...core.findings import Failure, Finding, Stage, raise_on_errors
from .. import layout
from ..signing import bundle
from ..signing.trust import Trust
from ..statements import record
from ..statements.record import Record
from .integrity import Claim, Folder
from .verified import Verified


def prepare(out: Path, release: Verified) -> Path:
    """Make the folder. Call it before the run, so that a bad choice costs no time."""
    out = paths.real(out)
    if out.is_relative_to(release.folder):
        problem = "lies inside the release, which never changes"
    elif out.exists() and (not out.is_dir() or any(out.iterdir())):
        problem = "exists, and is not an empty folder"
    else:
        files.make_folder(out)
        return out
    fix = "Choose a new folder outside the release."
    raise Failure(Finding(Stage.INPUT, f"{out} {problem}.", fix, field="--out", file=str(out)))


def verify(folder: Path, release: Verified, trust: Trust) -> list[Record]:
    with Folder(folder, "supplement") as held:
        if not (bundles := held.matching(layout.record_bundle("*"))):
            raise bundle.refusal(held.path, "holds no signed record")
        records = []
        claims: list[Claim] = []
        for name in bundles:
            found, signed = record.read(held.plain(name), trust, release.disk_sha256, release.digests)
            records.append(found)
            claims += signed.items()
        raise_on_errors(held.added({*bundles, *dict(claims)}) + held.changed(claims))
    return records
