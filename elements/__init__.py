"""diskimage-builder elements: all that goes into the guest."""
