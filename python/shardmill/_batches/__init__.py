"""Converts between Arrow batches and the values of Python, numpy, pandas, Polars and torch."""
