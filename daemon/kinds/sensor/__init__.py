"""The sensor kind: a pose, a force or both."""
