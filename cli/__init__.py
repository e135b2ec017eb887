"""The three commands. Each parses arguments, calls one function and renders the result."""

from ..core import aliases

aliases.install()
