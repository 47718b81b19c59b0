"""Bridges to other software. Each is an ordinary client of the daemon."""
