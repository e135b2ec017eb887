"""Rolling upgrades of the OIM pair and of compute Scalable Units."""
