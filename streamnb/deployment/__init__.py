"""Where records come from and where state is kept: a file, one Kafka worker, or a cluster."""
