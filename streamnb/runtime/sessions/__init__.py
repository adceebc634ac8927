"""The sessions of a single worker: on a file, and on Kafka. A cluster's is in `runtime.cluster`."""
