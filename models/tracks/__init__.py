"""Recorded and generated motion of a point on tissue."""
