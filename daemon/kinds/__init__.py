"""One package for each kind of device, with its step, limits and requests."""
