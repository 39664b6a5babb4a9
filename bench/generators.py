"""Seeded columns that compress and parse roughly as real training data does."""

from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.random import Generator
from numpy.typing import NDArray

from bench import source_code

VOCABULARY_SIZE = 50_000
TOKENS_PER_ROW = 2048
IMAGE_BYTES = 100_000

Columns = dict[str, Any]


def text(rng: Generator, rows: int) -> Columns:
    """A stretch of real source code, cut into documents of 2.5 kB on average, with a long tail."""
    lengths = rng.lognormal(7.42, 0.9, rows).astype(np.int64).clip(30, 120_000)
    code = source_code.corpus()
    ends = rng.integers(len(code) - lengths.sum()) + np.concatenate([[0], lengths.cumsum()])
    return {"text": pa.array([code[start:end] for start, end in pairwise(ends.tolist())])}


def tokens(rng: Generator, rows: int) -> Columns:
    offsets = np.arange(rows + 1, dtype=np.int32) * TOKENS_PER_ROW
    return {"tokens": pa.ListArray.from_arrays(offsets, _zipf(rng, rows * TOKENS_PER_ROW))}


def tabular(rng: Generator, rows: int) -> Columns:
    """Nineteen columns of an event log: keys, counts, measurements and labels."""

    def labels(prefix: str, distinct: int) -> pa.Array:
        names = pa.array([f"{prefix}-{number}" for number in range(distinct)])
        return names.take(_zipf(rng, rows) % distinct)

    return {
        "time": 1_700_000_000_000 + rng.integers(0, 2000, rows).cumsum(),
        "user": rng.integers(0, 10_000_000, rows),
        "item": _zipf(rng, rows).astype(np.int64),
        "request": rng.integers(0, 2**53, rows),
        "bytes": rng.lognormal(9, 2, rows).astype(np.int64),
        "clicks": rng.poisson(2, rows).astype(np.int32),
        "position": rng.integers(1, 101, rows, dtype=np.int32),
        "age": rng.integers(18, 90, rows, dtype=np.int32),
        "label": (rng.random(rows) < 0.1).astype(np.int32),
        "price": rng.lognormal(3, 1, rows).round(2),
        "latitude": rng.uniform(-90, 90, rows).round(5),
        "longitude": rng.uniform(-180, 180, rows).round(5),
        "score": rng.standard_normal(rows),
        "weight": rng.random(rows, dtype=np.float32),
        "duration": rng.exponential(30, rows).astype(np.float32),
        "country": labels("cc", 200),
        "device": labels("device", 6),
        "category": labels("category", 1000),
        "referrer": labels("example.org/page", VOCABULARY_SIZE),
    }


def images(rng: Generator, rows: int) -> Columns:
    """Random bytes, which compress no better than JPEG files do."""
    sizes = rng.integers(IMAGE_BYTES // 2, IMAGE_BYTES * 3 // 2, rows)
    return {
        "image": pa.array([rng.bytes(size) for size in sizes.tolist()], pa.binary()),
        "label": rng.integers(0, 1000, rows, dtype=np.int32),
    }


def _zipf(rng: Generator, count: int) -> NDArray[np.int32]:
    """Ranks whose frequency is inversely proportional to the rank."""
    table = _rank_table()
    return table[rng.integers(0, len(table), count, dtype=np.int32)]


@cache
def _rank_table() -> NDArray[np.int32]:
    # A lookup per draw is many times faster than a search of the cumulative distribution.
    ranks = np.arange(VOCABULARY_SIZE, dtype=np.int32)
    return np.repeat(ranks, (400_000 / (ranks + 1.5)).round().astype(np.int64))
