"""From a root tree to a disk, and looking into one."""
