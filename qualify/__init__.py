"""The lab: boot a candidate and record what ran."""

from ..core import aliases

aliases.install()
