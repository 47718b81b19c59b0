"""The mathematics, free of devices and clocks."""
