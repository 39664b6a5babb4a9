"""Spark's types and tasks, and the data source `mds`."""
