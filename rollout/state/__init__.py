"""The journal, its copies, and what it says."""
