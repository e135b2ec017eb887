"""The commands for a cluster that exists, one a file."""
