"""A new user's first steps: a config inferred from a sample, and simulated streams."""
