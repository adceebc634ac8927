"""The classifier: statistics, scoring and their stored form."""
