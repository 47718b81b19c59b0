"""A tendon-driven elastic rod with many bending modes. It shares no dynamics code with any controller."""
