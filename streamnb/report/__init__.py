"""One self-contained HTML page, for `evaluate --report` and for the running service."""
