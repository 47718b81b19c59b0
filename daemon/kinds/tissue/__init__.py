"""The tissue robot's loop."""
