"""The lab: boot a candidate and record what ran."""
