"""Benchmarks. Run one with `python -m benchmarks.NAME`, or all of the broker-free ones with `make bench`."""
