"""Force control against moving tissue."""
