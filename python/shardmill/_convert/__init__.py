"""Writes a dataset: the `write_*` methods, the jobs of Spark and Ray, and their progress."""
