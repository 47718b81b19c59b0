"""Devices, clocks and rings."""
