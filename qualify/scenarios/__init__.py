"""What to try, as declarations."""
