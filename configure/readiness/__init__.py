"""Is the application healthy? Observe, judge purely, and require the verdict to hold. Changes nothing."""
