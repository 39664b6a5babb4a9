"""Reading without writing.

A reader does its imports and returns a function from a source to batches. That function is timed,
so listing files and finding the schema count for every tool.
"""

import gzip
import importlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from bench.worker import Worker

Batches = Callable[[str], Iterable[Any]]
Reader = Callable[[], Batches]

BLOCK_BYTES = 1 << 20


def first_batch(worker: Worker, *, reader: Reader, source: str) -> None:
    batches = reader()
    with worker.timed():
        # The name keeps the iterator alive, so that stopping it is not timed.
        iterator = iter(batches(source))
        batch = next(iterator)
    worker.reading.evidence["first_row"] = _row(batch, 0)


def full_pass(worker: Worker, *, reader: Reader, source: str) -> None:
    batches = reader()
    rows = 0
    with worker.timed():
        for batch in batches(source):
            if length := _length(batch):
                rows += length
                last = batch
    worker.reading.evidence = {"rows": rows, "last_row": _row(last, _length(last) - 1)}


def shardmill(*, batch_format: str = "arrow", memory: str | None = None) -> Batches:
    import shardmill as sm

    # shardmill imports pyarrow, and so numpy, on first use, which would be inside the timing.
    importlib.import_module("pyarrow")

    def batches(source: str) -> Any:
        return sm.read(source, threads=2, memory=memory).iter_batches(batch_format=batch_format)

    return batches


def polars_streaming() -> Batches:
    import polars as pl

    scans = {".jsonl": pl.scan_ndjson, ".csv": pl.scan_csv}

    def batches(source: str) -> Any:
        scan = scans.get(Path(source).suffix, pl.scan_parquet)
        return scan(source).collect_batches(engine="streaming")

    return batches


def polars_whole() -> Batches:
    import polars as pl

    reads = {".jsonl": pl.read_ndjson, ".csv": pl.read_csv}
    return lambda source: [reads.get(Path(source).suffix, pl.read_parquet)(source)]


def pyarrow_streaming() -> Batches:
    """Tuned for a quick first batch in little memory: small buffers, nothing fetched ahead."""
    import pyarrow.csv
    import pyarrow.json
    import pyarrow.parquet as pq

    def batches(source: str) -> Any:
        path = Path(source)
        if path.suffix == ".jsonl":
            yield from pyarrow.json.open_json(source)
        elif path.suffix == ".csv":
            yield from pyarrow.csv.open_csv(source, parse_options=_csv_options(source))
        else:
            for file in sorted(path.iterdir()) if path.is_dir() else [path]:
                with pq.ParquetFile(file, buffer_size=BLOCK_BYTES, pre_buffer=False) as parquet:
                    group = parquet.metadata.row_group(0)
                    rows = max(1, BLOCK_BYTES * group.num_rows // group.total_byte_size)
                    yield from parquet.iter_batches(batch_size=rows)

    return batches


def pyarrow_parallel() -> Batches:
    """Tuned for throughput, whatever the memory."""
    import pyarrow.csv
    import pyarrow.dataset
    import pyarrow.json

    def batches(source: str) -> Any:
        if source.endswith(".jsonl"):
            return [pyarrow.json.read_json(source)]
        if source.endswith(".csv"):
            return [pyarrow.csv.read_csv(source, parse_options=_csv_options(source))]
        return pyarrow.dataset.dataset(source, format="parquet").to_batches()

    return batches


def list_files(worker: Worker, *, source: str) -> None:
    import shardmill as sm

    with worker.timed():
        worker.reading.evidence["files"] = len(sm.read_parquet(source, threads=2).input_files())


def shardmill_jsonl_to_mds(worker: Worker, *, source: str) -> None:
    import shardmill as sm

    with worker.timed():
        sm.read_jsonl(source, threads=2).write_mds(str(worker.out))


def mosaicml_jsonl_to_mds(
    worker: Worker, *, files: Sequence[Path], columns: Mapping[str, str]
) -> None:
    from streaming import MDSWriter

    out = str(worker.out / str(worker.rank))
    with worker.timed(), MDSWriter(out=out, columns=columns) as writer:
        for file in worker.share(files):
            with gzip.open(file, "rt", encoding="utf-8") as lines:
                for line in lines:
                    writer.write(json.loads(line))


def _csv_options(source: str) -> Any:
    import pyarrow.csv

    # Allowing line breaks in values slows pyarrow down, and only the text workload has any.
    documents = Path(source).parent.name.startswith("text")
    return pyarrow.csv.ParseOptions(newlines_in_values=documents)


def _length(batch: Any) -> int:
    return len(next(iter(batch.values()))) if isinstance(batch, dict) else len(batch)


def _row(batch: Any, position: int) -> dict[str, Any]:
    if isinstance(batch, dict):
        return {name: column[position] for name, column in batch.items()}
    one = batch.slice(position, 1)
    return dict((one.to_dicts() if hasattr(one, "to_dicts") else one.to_pylist())[0])
