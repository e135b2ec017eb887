"""What every part shares: findings, processes, waits, files and events."""

from . import aliases

aliases.install()
