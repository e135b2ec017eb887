"""A lab's parts, whichever provider runs its guests."""
