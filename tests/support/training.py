"""Small datasets of numbered rows, and loaders over them seen as lists of those numbers."""

import json

import numpy as np
import pyarrow as pa

import shardmill as sm
from tests.support.tables import write_parts


def numbered(rows, first=0):
    ids = np.arange(first, first + rows)
    return pa.table({"id": ids, "text": [f"row {number:060}" for number in ids]})


def as_mds(table, folder, shard_size="4KiB", **options):
    """A shard of the default size here holds about 50 of the rows of `numbered`."""
    sm.from_arrow(table).write_mds(folder, shard_size=shard_size, **options)
    return sm.read_mds(folder)


def as_parquet(table, folder, parts=7):
    return sm.read_parquet(write_parts(table, folder, parts))


def as_jsonl(table, folder, parts=4):
    folder.mkdir(parents=True, exist_ok=True)
    step = -(-len(table) // parts)
    for part in range(parts):
        lines = (json.dumps(row) + "\n" for row in table.slice(part * step, step).to_pylist())
        (folder / f"{part}.jsonl").write_text("".join(lines))
    return sm.read(folder)


def loader_of(dataset, **options):
    return dataset.loader(**{"batch_format": "numpy", **options})


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def flat(batches):
    return [number for batch in batches for number in batch]


def on_ranks(dataset, ranks, state=None, **options):
    """The rest of the epoch on each rank."""
    loaders = [loader_of(dataset, rank=rank, world_size=ranks, **options) for rank in range(ranks)]
    if state:
        for loader in loaders:
            loader.load_state_dict(state)
    return [ids(loader) for loader in loaders]


def global_batches(ranks):
    return [sorted(flat(step)) for step in zip(*ranks, strict=True)]


def state_after(loader, steps):
    """The batches on the way, and a checkpoint that has been through JSON."""
    batches = iter(loader)
    return ids(next(batches) for _ in range(steps)), json.loads(json.dumps(loader.state_dict()))
