"""What every part shares: findings, processes, waits, files and events."""
