"""Signed statements about a release, and their verification."""

from ..core import aliases

aliases.install()
