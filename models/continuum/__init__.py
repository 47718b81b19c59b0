"""A constant-curvature, tendon-driven robot and its controllers."""
