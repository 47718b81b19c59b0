"""Replaying a recording through the steps, and reporting where the outputs differ."""
