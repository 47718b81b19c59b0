"""The camera's loop, whose name is `servo`."""
