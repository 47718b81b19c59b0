"""Operating-system services: real-time scheduling, child processes, logging and systemd notification."""
