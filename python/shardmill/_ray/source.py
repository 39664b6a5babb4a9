"""`Dataset.to_ray`: read tasks that each carry a handle and a number."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any

import pyarrow as pa
import ray
from ray.data.block import BlockMetadata
from ray.data.datasource import Datasource, ReadTask

from .. import _native
from .._databricks import Login, login_for_tasks, signed_in
from .._handle import Handle
from .executor import for_tasks

_LEAST_READ_BYTES = 1 << 20
# Which facts about a block are required depends on the version of Ray.
_UNKNOWN: dict[str, Any] = {
    name: None
    for name, parameter in inspect.signature(BlockMetadata).parameters.items()
    if parameter.default is parameter.empty
}


class _Source(Datasource):
    def __init__(self, dataset: _native.Dataset, handle: Handle) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._handle, self._login = handle, login_for_tasks(handle.files)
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
        facts: dict[str, Any] = {**_UNKNOWN, "size_bytes": self._bytes // count or None}
        # Older versions of Ray neither set this limit nor take it.
        limit: Any = (
            {} if per_task_row_limit is None else {"per_task_row_limit": per_task_row_limit}
        )
        return [
            ReadTask(
                partial(_blocks, self._handle, self._login, index, count),
                BlockMetadata(**facts),
                **limit,
            )
            for index in range(count)
        ]


def _blocks(handle: Handle, login: Login | None, index: int, count: int) -> Iterator[pa.Table]:
    with signed_in(login):
        part = _native.part(handle.open(for_task=True), index, count)
        with closing(part.batches(None, True)) as batches:
            yield from map(pa.table, batches)


def read(dataset: _native.Dataset) -> ray.data.Dataset:
    dataset.warn_of_file_order()
    handle, threads = for_tasks(dataset)
    source = _Source(dataset, handle)
    rows: ray.data.Dataset = ray.data.read_datasource(source, num_cpus=threads)
    return rows
