"""Joining labels to their events, by id. `joiner` has the rules."""
