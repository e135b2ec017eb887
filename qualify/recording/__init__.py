"""Records of what ran, and running them again."""
