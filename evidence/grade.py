"""A release's grade, computed from its evidence."""

from .record import Record


def missing_for_production(records: list[Record], *, development_key: bool) -> list[str]:
    missing = ["a supplied signing key"] if development_key else []
    missing += ["a vulnerability scan", "a passed licence policy"]
    if not any(_is_full_strength(record) for record in records):
        missing.append("the full suite on libvirt with KVM and no lab adjustment")
    return [*missing, "approvals from the roles product and validation"]


def _is_full_strength(record: Record) -> bool:
    run = (record.platform, record.verdict, record.suite, record.accelerator)
    return run == ("libvirt", "qualified", "full", "kvm") and not record.lab_adjustments
