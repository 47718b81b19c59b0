"""Simulated devices, each with its own plant."""
