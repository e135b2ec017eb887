"""Keys, whom to trust, and the envelopes that hold signatures."""
