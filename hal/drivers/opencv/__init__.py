"""The driver for cameras that OpenCV can open."""
