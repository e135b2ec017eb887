"""Sign the statements about what a disk holds."""

import json
from pathlib import Path

from . import bundle, layout, licences, vulnerabilities
from .keys import Signer
from .verify import SBOM_PREDICATE


def sign(
    folder: Path, version: str, entitlement: licences.Entitlement, scan: vulnerabilities.Scan, signer: Signer
) -> None:
    """The folder holds the SBOM and the inspection already, and gets its provenance afterwards."""
    disk = {layout.qcow2(version): json.loads((folder / layout.INSPECTION).read_bytes())["disk_sha256"]}
    sbom = json.loads((folder / layout.CYCLONEDX).read_bytes())
    bundle.write(folder / layout.SBOM, bundle.Statement(SBOM_PREDICATE, disk, sbom), signer)
    statement = bundle.Statement(licences.PREDICATE_TYPE, disk, entitlement.model_dump(mode="json"))
    bundle.write(folder / layout.LICENCES, statement, signer)
    vulnerabilities.write(folder, disk, scan, signer)
