"""Writing recordings in a process separate from the loops, reading them as arrays, and replaying them."""
