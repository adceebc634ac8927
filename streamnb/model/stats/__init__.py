"""Sufficient statistics and their arithmetic: moments, token tables and sketches. They know nothing of features."""
