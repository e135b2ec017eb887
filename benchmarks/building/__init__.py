"""`make bench`: our build and boot beside stock diskimage-builder, mkosi and a plain Debian guest."""
