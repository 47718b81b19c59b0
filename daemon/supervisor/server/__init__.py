"""The ZeroMQ server: client connections, authentication and publishing."""
