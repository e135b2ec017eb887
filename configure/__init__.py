"""The supported workflow: validate and configure guests over SSH."""
