"""Parquet to MDS. The peers write one dataset per worker and are not charged for merging them."""

import importlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bench.worker import Worker

BATCH_BYTES = 4 << 20


def shardmill(
    worker: Worker, *, source: str, out: str | None = None, compression: str | None = None
) -> None:
    import shardmill as sm

    with worker.timed():
        sm.read_parquet(source, threads=2).write_mds(
            out or str(worker.out), compression=compression
        )


def mosaicml(worker: Worker, *, files: Sequence[Path], columns: Mapping[str, str]) -> None:
    from streaming import MDSWriter

    _warm_up_pyarrow()
    out = str(worker.out / str(worker.rank))
    with worker.timed(), MDSWriter(out=out, columns=columns) as writer:
        for file in worker.share(files):
            for row in _rows(file):
                writer.write(row)


def mosaicml_s3(
    worker: Worker, *, urls: Sequence[str], out: str, columns: Mapping[str, str]
) -> None:
    import boto3
    from pyarrow.fs import S3FileSystem
    from streaming import MDSWriter

    _warm_up_pyarrow()
    endpoint = os.environ["S3_ENDPOINT_URL"]
    # The first client imports most of botocore.
    boto3.client("s3", endpoint_url=endpoint)
    store = S3FileSystem(
        endpoint_override=endpoint,
        access_key=os.environ["AWS_ACCESS_KEY_ID"],
        secret_key=os.environ["AWS_SECRET_ACCESS_KEY"],
        region="us-east-1",
    )
    with worker.timed(), MDSWriter(out=f"{out}/{worker.rank}", columns=columns) as writer:
        for url in worker.share(urls):
            for row in _rows(url.removeprefix("s3://"), filesystem=store, pre_buffer=True):
                writer.write(row)


def neprr(
    worker: Worker, *, files: Sequence[Path], columns: Mapping[str, str], compression: str | None
) -> None:
    from streaming import MDSWriter

    _warm_up_pyarrow()
    out = str(worker.out / str(worker.rank))
    with worker.timed(), MDSWriter(out=out, columns=columns, compression=compression) as writer:
        for file in worker.share(files):
            for batch in _batches(file):
                writer.write_record_batch(batch)


def row_by_row(
    worker: Worker, *, package: str, files: Sequence[Path], columns: Mapping[str, str], copies: int
) -> None:
    """The same loop over rows already in memory, with `MDSWriter` taken from `package`."""
    writer_class = importlib.import_module(package).MDSWriter
    rows = [row for file in files for row in _rows(file)] * copies
    with worker.timed(), writer_class(out=str(worker.out), columns=columns) as writer:
        for row in rows:
            writer.write(row)


def _warm_up_pyarrow() -> None:
    """Trigger the imports that pyarrow leaves until first use, pandas among them."""
    import pyarrow as pa
    import pyarrow.parquet

    pa.array([0]).to_numpy()


def _batches(file: Path | str, **options: Any) -> Iterator[Any]:
    """Batches small enough to stay in the CPU's cache, decoded on this worker's one core."""
    import pyarrow.parquet as pq

    with pq.ParquetFile(file, **options) as parquet:
        group = parquet.metadata.row_group(0)
        rows = max(1, BATCH_BYTES * group.num_rows // group.total_byte_size)
        yield from parquet.iter_batches(batch_size=rows, use_threads=False)


def _rows(file: Path | str, **options: Any) -> Iterator[dict[str, Any]]:
    for batch in _batches(file, **options):
        names = batch.schema.names
        # Going through numpy is faster than to_pylist, and leaves each list as an array.
        columns = [column.to_numpy(zero_copy_only=False).tolist() for column in batch.columns]
        for values in zip(*columns, strict=True):
            yield dict(zip(names, values, strict=True))
