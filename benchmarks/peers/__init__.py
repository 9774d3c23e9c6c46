"""The programs of `workloads.py` as a skilled user of each peer would write them, one file a peer."""
