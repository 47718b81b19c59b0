"""From stereo frames to marker positions."""
