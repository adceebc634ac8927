"""Metrics, health checks and the status page over HTTP, and the log."""
