"""The driver for MindVision cameras."""
