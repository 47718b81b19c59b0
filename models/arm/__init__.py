"""Kinematics and motion of serial arms."""
