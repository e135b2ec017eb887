"""What a disk is made from: the lock, the build file and the pins, and fetching what they name."""
