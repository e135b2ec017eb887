"""The libvirt provider."""
