"""Which events raise an alert, and which go to people for review."""
