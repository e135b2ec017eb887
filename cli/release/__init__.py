"""omnia-release: build, qualify and publish."""
