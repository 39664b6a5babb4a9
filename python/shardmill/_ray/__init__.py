"""Runs writes on Ray, and hands datasets to Ray Data."""
