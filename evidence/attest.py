"""Add signed statements to a candidate: about what its disk holds, and each role's approval."""

import json
from datetime import UTC, datetime
from pathlib import Path

from ..core.findings import Failure, Finding, Stage
from . import layout
from .release import verify
from .release.verify import SBOM_PREDICATE
from .signing import bundle
from .signing.keys import Signer
from .signing.trust import Trust
from .statements import approval, components, vulnerabilities


def sign_contents(
    folder: Path,
    version: str,
    entitlement: components.Entitlement,
    scan: vulnerabilities.Scan,
    signer: Signer,
) -> None:
    """The folder holds the SBOM and the inspection already, and gets its provenance afterwards."""
    disk = {layout.qcow2(version): json.loads((folder / layout.INSPECTION).read_bytes())["disk_sha256"]}
    sbom = json.loads((folder / layout.CYCLONEDX).read_bytes())
    bundle.write(folder / layout.SBOM, bundle.Statement(SBOM_PREDICATE, disk, sbom), signer)
    statement = bundle.Statement(components.PREDICATE_TYPE, disk, entitlement.model_dump(mode="json"))
    bundle.write(folder / layout.LICENCES, statement, signer)
    vulnerabilities.write(folder, disk, scan, signer)


def approve(
    candidate: Path, group: str, role: approval.Approver, signer: Signer, trust: Trust, comment: str = ""
) -> verify.Verified:
    """The approver signs digests, and so needs only the candidate's small files."""
    trust.require(signer.public, role)
    checked = verify.verify_unpublished(candidate, trust, disks=False)
    if lacking := checked.evidence_missing(group):
        message = f"There is nothing to approve yet: the group {group} lacks {' and '.join(lacking)}."
        raise Failure(Finding(Stage.SCOPE, message, "Add that, then approve.", field="group", found=group))
    for other in checked.approvals:
        if (other.approval.group, other.key) == (group, signer.public.hint) and other.approval.role != role:
            message = f"This key has already approved {group} for the role {other.approval.role}."
            fix = "The two roles must sign with different keys."
            raise Failure(Finding(Stage.ARTIFACT, message, fix, field="key"))
    made = approval.Approval(role=role, group=group, time=datetime.now(UTC), comment=comment)
    subjects = approval.subjects(
        checked.digests,
        checked.qcow2.name,
        checked.profile.name,
        group,
        checked.records,
        checked.history.failures,
    )
    statement = bundle.Statement(approval.PREDICATE_TYPE, subjects, made.model_dump(mode="json"))
    bundle.write(checked.folder / layout.approval_bundle(group, role), statement, signer)
    return verify.verify_unpublished(candidate, trust, disks=False)
