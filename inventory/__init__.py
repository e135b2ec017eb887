"""Omnia's files and site.yml, read into one typed model."""

from ..core import aliases

aliases.install()
