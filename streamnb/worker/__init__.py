"""The loop, with its status, its liveness, its local state and edits to its config."""
