"""What the supported workflow refuses: other groups, appliances, the OIM, and a VM's lifecycle.

This states whose job each is. It is not a security control.
"""

import difflib
import re
from collections.abc import Callable, Collection

from ...core.findings import Failure, Finding, Owner, Stage
from ...inventory import rows
from ...profiles import catalog

_VERBS = {
    "create": "create VMs",
    "start": "start VMs",
    "stop": "stop VMs",
    "restart": "restart VMs",
    "place": "place VMs on hosts",
    "migrate": "migrate VMs",
    "backup": "back up VMs",
    "restore": "restore VMs",
    "fence": "fence VMs or hosts",
    "ha": "manage a hypervisor's high availability",
}
_APPLIANCES = {
    "ome": "OME (OpenManage Enterprise)",
    "openmanage": "OME (OpenManage Enterprise)",
    "polaris": "Polaris",
    "sfm": "SFM (SmartFabric Manager)",
    "smartfabric": "SFM (SmartFabric Manager)",
    "ufm": "UFM (Unified Fabric Manager)",
}
_TO_QUALIFY = (
    "To qualify it, a release needs its group file, a passed qualification record for that exact disk and "
    "profile, and signed approvals from the roles product and validation."
)


def refuse_command(word: str) -> Finding | None:
    """The refusal of a first word that asks for a VM's lifecycle or an appliance."""
    if action := _VERBS.get(word.lower()):
        message = f"omnia-guest does not {action}. That is the virtualization owner's job."
        fix = "Ask the virtualization owner. Once the guests answer over SSH, run `omnia-guest validate`."
        return Finding(
            Stage.SCOPE, message, fix, field="command", found=word, owner=Owner.VIRTUALIZATION_OWNER
        )
    return _excluded(word, "command")


def check_group(name: str, admit: Callable[[str], object]) -> str:
    """The role of a group that may be worked on, given with or without Omnia's suffixes.

    The first group passes here and meets the release's gate later. Any other needs `admit` to pass now,
    so that its refusal does not depend on the rest of the input being right.
    """
    group = rows.parse_group(name.replace("-", "_"))
    if group.role == rows.CONTROL_PLANE and group.arch in (None, "x86_64"):
        return group.role
    if not group.known and (refusal := _excluded(name, "group")):
        raise Failure(refusal)
    detail, unread = "", []
    try:
        if group.arch in (None, "x86_64"):
            admit(group.role)
            return group.role
    except Failure as failure:
        detail = "".join(f" {each.message}" for each in failure.findings if each.stage is Stage.SCOPE)
        if group.role in catalog.group_names():
            unread = [each for each in failure.findings if each.stage is not Stage.SCOPE]
            detail += " No release could be checked, for the reason that follows." if unread else ""
    if group.known:
        message, fix = f"The group {name} is not qualified.{detail}", _TO_QUALIFY
    else:
        message = f"{name or 'An empty name'} is not a qualified functional group of Omnia's."
        close = difflib.get_close_matches(group.role, [rows.CONTROL_PLANE], cutoff=0.7)
        fix = "".join(f"Did you mean {each}? " for each in close) + (
            "An appliance belongs to its appliance owner, and its VM to the virtualization owner. "
            f"A new group must be qualified first. {_TO_QUALIFY}"
        )
    refused = Finding(Stage.SCOPE, message, fix, field="group", expected=rows.CONTROL_PLANE, found=name)
    raise Failure(refused, *unread)


def require_configurable(role: str, known: Collection[str]) -> str:
    """A release may qualify a group that this version, or this command, has no work for."""
    if role in known:
        return role
    message = f"The release has the group {role}, but this command can set up only {' and '.join(known)}."
    fix = "Leave out --group to work on the control plane. Ask the product owner about other groups."
    raise Failure(Finding(Stage.SCOPE, message, fix, field="group", expected=rows.CONTROL_PLANE, found=role))


def _excluded(name: str, field: str) -> Finding | None:
    words = re.findall("[a-z]+", name.lower())
    if "oim" in words:
        message = "The OIM (Omnia Infrastructure Manager) is not delivered or managed as a guest."
        fix = (
            "Ask the OIM's operator, who is its appliance owner, and the virtualization owner for its VM. "
            "JA-14405 governs its ownership."
        )
    elif named := [_APPLIANCES[word] for word in words if word in _APPLIANCES]:
        message = f"{named[0]} is an external appliance, which Omnia neither delivers nor manages."
        fix = "Ask its appliance owner, and the virtualization owner for its VM."
    else:
        return None
    return Finding(Stage.SCOPE, message, fix, field=field, found=name, owner=Owner.APPLIANCE_OWNER)
