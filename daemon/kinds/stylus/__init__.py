"""The stylus's loop."""
