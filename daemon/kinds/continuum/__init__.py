"""The continuum robot's loop."""
