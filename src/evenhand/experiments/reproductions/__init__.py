"""The two publications' experiments."""
