"""The arm's loop."""
