"""Metrics, the log, and the watchdog."""
