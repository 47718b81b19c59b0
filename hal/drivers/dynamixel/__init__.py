"""The driver for Dynamixel tendon motors."""
