"""Is the application healthy, and if not, why? Observe, judge purely, and name causes. Changes nothing."""
