"""Signed statements about a release, and their verification."""
