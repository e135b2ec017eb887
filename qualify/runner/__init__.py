"""Run a plan's scenarios under pytest, and read how each check ended."""
