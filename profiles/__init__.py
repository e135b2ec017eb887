"""Profiles and functional groups as data, and the pure check of facts against them."""

from ..core import aliases

aliases.install()
