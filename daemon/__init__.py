"""The control loops and their supervisor."""
