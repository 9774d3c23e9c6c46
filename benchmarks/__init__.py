"""Times plait beside its peers: see `python -m benchmarks --help` and `python -m benchmarks.lengths --help`."""
