"""One shuffled epoch of torch batches. Opening the dataset is timed too."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bench.worker import Worker

BATCH = 64
WORKERS = 2
KEEP_EVERY = 50


def shardmill(worker: Worker, *, source: str) -> None:
    import torch.utils.data  # noqa: F401

    import shardmill as sm

    with worker.timed():
        consume(worker, sm.read(source, threads=2).loader(batch_size=BATCH, drop_last=False))


def mosaicml(worker: Worker, *, source: str) -> None:
    from streaming import StreamingDataset
    from torch.utils.data import DataLoader

    place = {"remote": source, "local": str(worker.out)} if "://" in source else {"local": source}
    with worker.timed():
        dataset = StreamingDataset(**place, batch_size=BATCH, shuffle=True)
        consume(worker, DataLoader(dataset, batch_size=BATCH, num_workers=WORKERS))


def neprr(worker: Worker, *, source: str) -> None:
    from streaming import StreamingDataLoader, StreamingDataset

    with worker.timed():
        dataset = StreamingDataset(local=source, batch_size=BATCH, shuffle=True)
        with StreamingDataLoader(
            dataset, batch_size=BATCH, num_workers=0, native_batching="auto"
        ) as batches:
            consume(worker, batches)


def litdata(worker: Worker, *, source: str) -> None:
    from litdata import StreamingDataLoader, StreamingDataset

    with worker.timed():
        dataset = StreamingDataset(source, shuffle=True, drop_last=False)
        consume(worker, StreamingDataLoader(dataset, batch_size=BATCH, num_workers=WORKERS))


def write_litdata(files: Iterable[Path], folder: Path) -> None:
    """LitData reads a format of its own, in chunks of the size of MDS shards."""
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    from litdata.streaming import Cache

    from bench.trials.mds import _rows

    writer = Cache(str(folder), chunk_bytes=64 << 20)
    for index, row in enumerate(row for file in files for row in _rows(file)):
        writer[index] = row
    writer.done()
    writer.merge()


def first_batch(worker: Worker, *, source: str) -> None:
    import numpy  # noqa: F401

    import shardmill as sm

    with worker.timed():
        loader = sm.read(source, threads=2).loader(batch_size=BATCH, batch_format="numpy")
        batch = next(iter(loader))
    worker.reading.evidence = {"steps": len(loader), "rows": len(batch["id"])}


def consume(worker: Worker, batches: Iterable[dict[str, Any]]) -> None:
    """Keeps every id, and a whole row of some batches."""
    ids, rows = [], []
    for step, batch in enumerate(batches):
        ids += batch["id"].tolist()
        if step % KEEP_EVERY == 0:
            row = {name: values[-1] for name, values in batch.items()}
            rows.append({name: _plain(value) for name, value in row.items()})
    worker.reading.evidence = {"ids": ids, "rows": rows}


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value
