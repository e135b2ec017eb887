"""Each check takes the bench, and returns what it saw or raises `AssertionError`."""

from collections.abc import Callable

from ..lab.scenario_state import Bench
from . import agent, boot, cis, definition, drills, groups, handover, refusal

CHECKS: dict[str, Callable[[Bench], str]] = {
    "seed-plugged": boot.seed_plugged,
    "boot": boot.boot,
    "secure-boot": boot.secure_boot,
    "root-grown": boot.root_grown,
    "no-failed-unit": boot.no_failed_unit,
    "clones-differ": boot.clones_differ,
    "no-reset": boot.no_reset,
    "undisturbed": boot.undisturbed,
    "console": boot.clean_console,
    "platform": boot.platform,
    "validate": handover.validate,
    "configure": handover.configure,
    "configure-group": handover.configure_group,
    "cis": cis.benchmark,
    "hardware-as-declared": handover.hardware_as_declared,
    "check-vm": definition.agrees_with_guest,
    "check-vm-alone": definition.names_the_fault,
    "agent-restricted": agent.restricted,
    "agent-unrestricted": agent.unrestricted,
    "refused": refusal.refused,
    "unchanged": refusal.unchanged,
    "last-words": refusal.last_words,
    "unreachable": refusal.unreachable,
    "never-booted": refusal.never_booted,
    "confined": refusal.confined,
    "other-group-refused": refusal.other_group_refused,
    "out-of-scope-refused": refusal.out_of_scope_refused,
    "link-cut": drills.link_cut,
    "link-restored": drills.link_restored,
    "api-broken": drills.api_broken,
}
CHECKS |= groups.checks(CHECKS)
# What a provider without a readable console, or with its hypervisor on another host, must leave out.
NEEDS_CONSOLE = {"console", "last-words", "never-booted"}
NEEDS_LIBVIRT = {"confined"}
# By acceptance criterion, the checks that show it. The report reads the others from the release itself.
CRITERIA = {
    "AC-002": {"confined", "validate", "configure"},
    "AC-003": {"configure", "link-restored"},
    "AC-004": {"api-broken"},
    "AC-005": {"refused", "unchanged", "unreachable", "agent-unrestricted", "link-cut"},
    "AC-006": {"other-group-refused"},
    "AC-007": {"out-of-scope-refused"},
}
