"""Emulators that implement a device's protocol on top of a simulated plant."""
