"""Benchmarks of shardmill beside its peers. Run `python -m bench --help`."""
