"""Streams of numbered samples, for shardmill's `StreamingDataset` and for the real one."""

import contextlib
import os
import shutil
import tempfile
from unittest.mock import patch

import shardmill as sm
from tests.support.training import as_mds, numbered

SIZES = (230, 97, 41)


def write_streams(root):
    """A sample's `id` is a thousand times its stream's index, plus its place in that stream."""
    for index, rows in enumerate(SIZES):
        as_mds(numbered(rows, 1000 * index), root / str(index), shard_size="2KiB")
    return root


def ours(root, weights=({},), kind=None, **options):
    streams = [sm.Stream(local=str(root / str(at)), **own) for at, own in enumerate(weights)]
    return (kind or sm.StreamingDataset)(streams=streams, **{"batch_size": 8, **options})


@contextlib.contextmanager
def theirs(root, weights=({},), **options):
    """It has a copy of its own, because it lets no two datasets share a folder."""
    import streaming

    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(root, copy, dirs_exist_ok=True)
        streams = [streaming.Stream(local=f"{copy}/{at}", **own) for at, own in enumerate(weights)]
        yield streaming.StreamingDataset(streams=streams, **{"batch_size": 8, **options})


def sample_ids(samples):
    return [int(sample["id"]) for sample in samples]


def per_stream(numbers):
    return [sum(number // 1000 == stream for number in numbers) for stream in range(len(SIZES))]


def as_rank(rank, ranks, local=1):
    launcher = {"RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": local}
    return patch.dict(os.environ, {name: str(value) for name, value in launcher.items()})
