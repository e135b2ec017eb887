"""Gated, resumable upgrades and rollbacks for the OIM pair and for compute Scalable Units."""

from ..core import aliases

aliases.install()
