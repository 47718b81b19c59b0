"""Messages and shared-memory rings between the supervisor and the loops."""
