"""Exporting recordings to other file formats, one batch at a time, so that memory use is independent of length."""
