"""The page for the virtualization owner. Its commands are only text: nothing here runs them."""
