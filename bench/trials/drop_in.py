"""One shuffled epoch of a script for mosaicml-streaming, with each package in its place."""

from importlib import import_module
from typing import Any

from bench.trials.loader import BATCH, WORKERS, consume
from bench.worker import Worker


def shardmill(worker: Worker, *, source: str, overrides: bool) -> None:
    _epoch(worker, import_module("shardmill"), source, overrides, 0)


def mosaicml(worker: Worker, *, source: str, overrides: bool) -> None:
    _epoch(worker, import_module("streaming"), source, overrides, WORKERS)


def _epoch(worker: Worker, package: Any, source: str, overrides: bool, workers: int) -> None:
    base = kind = package.StreamingDataset
    if overrides:
        kind = type("Own", (base,), {"__getitem__": lambda it, at: dict(base.__getitem__(it, at))})
    with worker.timed():
        dataset = kind(local=source, batch_size=BATCH, shuffle=True)
        consume(worker, package.StreamingDataLoader(dataset, batch_size=BATCH, num_workers=workers))
