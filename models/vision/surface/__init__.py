"""Tracks a patch of tissue in stereo, without a marker."""
