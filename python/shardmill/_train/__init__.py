"""Feeds trainers: the loader, its ranks, and its use by torch."""
