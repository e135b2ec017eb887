"""Add one role's approval to a candidate."""

from datetime import UTC, datetime
from pathlib import Path

from ..core.findings import Failure, Finding, Stage
from . import approval, bundle, layout, verify
from .keys import Signer
from .trust import Trust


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
