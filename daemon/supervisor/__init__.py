"""The supervisor: robot state machines, request handlers and loop proxies."""
