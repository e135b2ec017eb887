"""The lab: boot a candidate and record what ran."""

# Not relative: pytest also loads this file by its path, on the way to runner/test_scenarios.py.
from omnia_guest.core import aliases

aliases.install()
