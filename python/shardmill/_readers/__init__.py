"""The functions that make a dataset: from files, from Arrow streams and from Polars."""
