"""`steadyhand study`: every combination of conditions with each seed, and its statistics."""
