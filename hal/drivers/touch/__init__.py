"""The driver for the Touch haptic stylus."""
