"""ROS 2: a node that runs under the Python of ROS, and a sensor that reads a topic through it."""
