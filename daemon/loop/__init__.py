"""The real-time loop: its process, runner, step interface, device and timing."""
