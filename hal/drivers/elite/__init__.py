"""The driver for Elite arms."""
