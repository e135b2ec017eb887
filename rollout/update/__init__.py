"""An update: its manifest, its artifacts and its signature."""
