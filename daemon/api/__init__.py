"""The ZeroMQ client, and the messages that it exchanges with the daemon."""
