"""Make a root tree with elements, keep its owners, and run its programs."""
