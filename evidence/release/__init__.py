"""A release or candidate as a whole: verifying it, and what follows from its statements."""
