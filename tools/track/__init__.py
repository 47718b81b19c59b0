"""`steadyhand track`: the surface tracker, offline."""
