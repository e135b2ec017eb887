"""The ISOs that give a guest its identity."""

from ..core import aliases

aliases.install()
