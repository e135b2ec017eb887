"""Omnia's files and site.yml, read into one typed model."""
