"""Input health: whether each feature's values are as they have been."""
