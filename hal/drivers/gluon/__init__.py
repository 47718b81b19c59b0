"""The driver for the Gluon arm."""
