"""Log in to a guest, and call into it."""
