"""What is said about a disk, one kind of statement a file."""
