"""A toy kind of device, complete in this directory: a gripper with one joint."""
