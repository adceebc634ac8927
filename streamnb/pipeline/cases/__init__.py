"""What the console shows: the alerts, episodes and review items, and who labeled what."""
