"""The loop, and the sessions that tie a pipeline to its input, its output and its state."""
