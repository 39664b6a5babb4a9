"""Ray datasets to MDS, and shardmill's datasets as Ray's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any, Literal

import pyarrow as pa
import ray
from ray.data.block import BlockAccessor, BlockMetadata
from ray.data.datasource import Datasink, Datasource, ReadTask

from . import _native
from ._dataset import Dataset
from ._handle import Handle
from ._job import Job
from ._options import Path, Size, StorageOptions
from ._ray_executor import for_tasks
from ._ray_types import plain_table
from ._write import Report, mds_options

__all__ = ["MDSDatasink"]

_LEAST_READ_BYTES = 1 << 20


class MDSDatasink(Datasink[str]):
    """For `ray_dataset.write_datasink`: an MDS dataset that appears whole or not at all.

    The arguments are those of `Dataset.write_mds`. After the write, `report` holds its outcome.
    """

    def __init__(
        self,
        out: Path,
        *,
        compression: str | None = None,
        hashes: Sequence[str] | None = ("xxh3_64",),
        shard_size: Size | None = "64MiB",
        encodings: Mapping[str, str] | None = None,
        nulls: Literal["keep", "drop", "error"] = "keep",
        fill: Mapping[str, Any] | None = None,
        overwrite: bool = False,
        storage_options: StorageOptions | None = None,
    ) -> None:
        self.report: Report | None = None
        self._out = out
        self._encodings = dict(encodings or {})
        self._how = mds_options(
            compression=compression,
            hashes=hashes,
            shard_size=shard_size,
            encodings=encodings,
            nulls=nulls,
            fill=fill,
            overwrite=overwrite,
            storage_options=storage_options,
        )
        self._job: Job | None = None

    def _open_job(self) -> Job:
        # Ray's schema is that from before the steps that it fuses with the write.
        self._job = self._job or Job.plan(self._out, self._how, "unknown")
        return self._job

    def on_write_start(self, schema: pa.Schema | None = None) -> None:
        self._open_job()

    def write(self, blocks: Iterable[Any], ctx: Any) -> str:
        # Ray keeps the blocks anyway, and the steps that make them belong on this thread.
        tables = [BlockAccessor.for_block(block).to_arrow() for block in blocks]
        plain = (plain_table(table, self._encodings) for table in tables if len(table))
        batches = (batch for table in plain for batch in table.to_batches())
        assert self._job, "Ray calls on_write_start before it starts a task"
        return self._job.write_batches(ctx.task_idx, batches, threads=1)

    def on_write_complete(self, write_result: Any) -> None:
        job, self._job = self._open_job(), None
        self.report = job.commit(write_result.write_returns)

    def on_write_failed(self, error: Exception) -> None:
        job, self._job = self._job, None
        if job:
            job.abort(error)


class _Source(Datasource):
    def __init__(self, dataset: _native.Dataset, handle: Handle) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._handle = handle
        first, end, self._bytes = dataset.file_span()
        most = max(end - first, self._bytes // _LEAST_READ_BYTES, 1)
        self._most_tasks = most if _native.is_divisible(dataset) else 1

    def get_name(self) -> str:
        return "Shardmill"

    def estimate_inmemory_data_size(self) -> int | None:
        return self._bytes or None

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[ReadTask]:
        count = max(min(parallelism, self._most_tasks), 1)
        size = self._bytes // count or None
        return [
            ReadTask(
                partial(_blocks, self._handle, index, count),
                BlockMetadata(num_rows=None, size_bytes=size, exec_stats=None),
                per_task_row_limit=per_task_row_limit,
            )
            for index in range(count)
        ]


def _blocks(handle: Handle, index: int, count: int) -> Iterator[pa.Table]:
    part = _native.part(handle.open(), index, count)
    with closing(part.batches(None, True)) as batches:
        yield from map(pa.table, batches)


def read(dataset: Dataset) -> ray.data.Dataset:
    """What `Dataset.to_ray` returns."""
    handle, threads = for_tasks(dataset._native)
    source = _Source(dataset._native, handle)
    rows: ray.data.Dataset = ray.data.read_datasource(source, num_cpus=threads)
    return rows
