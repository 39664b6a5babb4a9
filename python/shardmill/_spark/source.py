"""`format("mds")`, as a Python data source of Spark 4."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark.sql import datasource
from pyspark.sql.types import StructType

from .. import _native
from .._convert.job import Job
from .._convert.options import mds_options
from .._databricks import Login, login_for_tasks, signed_in
from .._dataset import Dataset
from .._errors import InvalidError
from .._handle import Handle
from .._options import encoded
from .._readers.files import read_mds
from .nulls import warn_of_dropped_rows
from .task import this_task
from .types import arrow_schema, plain_batches, spark_batches, spark_schema

_STORAGE = "storage."
_PARTITION_BYTES = 128 << 20
_WRITE_OPTIONS = {
    "compression": str,
    "hashes": lambda text: text.split(","),
    "shard_size": str,
    "encodings": json.loads,
    "nulls": str,
    "fill": json.loads,
}


class MDSDataSource(datasource.DataSource):
    """Pass it to `spark.dataSource.register`, and then read and write the format `mds`."""

    @classmethod
    def name(cls) -> str:
        return "mds"

    def schema(self) -> StructType:
        return spark_schema(self._dataset().schema)

    def reader(self, schema: StructType) -> _Reader:
        rows = self._dataset().select(*schema.names)._native
        count = -(-rows.file_span()[2] // _PARTITION_BYTES)
        handle = Handle.of(rows)
        return _Reader(handle, login_for_tasks(handle.files), max(count, 1), schema)

    def writer(self, schema: StructType, overwrite: bool) -> _Writer:
        path, storage, options = self._options(_WRITE_OPTIONS)
        how = mds_options(
            **options, overwrite=overwrite, append=not overwrite, storage_options=storage
        )
        rows = arrow_schema(schema)
        job = Job.plan(path, how, rows, indexes="both", overwrite='mode("overwrite")')
        return _Writer(job, schema)

    def _dataset(self) -> Dataset:
        path, storage, _ = self._options({})
        return read_mds(path, storage_options=storage)

    def _options(self, known: Mapping[str, Any]) -> tuple[str, dict[str, str], dict[str, Any]]:
        given = {name.lower(): value for name, value in self.options.items()}
        if not (path := given.pop("path", None)):
            raise InvalidError("the mds format needs one path; pass it to load() or save()")
        storage, options = {}, {}
        for name, value in given.items():
            if name.startswith(_STORAGE):
                storage[name.removeprefix(_STORAGE)] = value
            elif name not in known:
                names = ", ".join([*known, f"{_STORAGE}NAME"])
                raise InvalidError(f"the mds format has no option {name!r} here; use {names}")
            else:
                try:
                    options[name] = known[name](value)
                except ValueError as error:
                    raise InvalidError(f"the option {name} must be JSON: {error}") from None
        return path, storage, options


@dataclass
class _Reader(datasource.DataSourceReader):
    handle: Handle
    login: Login | None
    count: int
    schema: StructType

    def partitions(self) -> list[datasource.InputPartition]:
        return [datasource.InputPartition(index) for index in range(self.count)]

    def read(self, partition: datasource.InputPartition) -> Iterator[pa.RecordBatch]:
        with this_task() as (_, threads), signed_in(self.login):
            whole = self.handle._replace(resources=encoded(threads=threads)).open(for_task=True)
            part = Dataset(_native.part(whole, partition.value, self.count))
            yield from spark_batches(self.schema, part.iter_batches(batch_format="arrow"))


@dataclass
class _Token(datasource.WriterCommitMessage):
    text: str


@dataclass
class _Writer(datasource.DataSourceArrowWriter):
    job: Job
    schema: StructType

    def write(self, iterator: Iterator[pa.RecordBatch]) -> _Token:
        with this_task() as (task, threads):
            batches = plain_batches(self.schema, iterator)
            return _Token(self.job.write_batches(task, batches, threads))

    def commit(self, messages: list[Any]) -> None:
        warn_of_dropped_rows(self.job.commit(message.text for message in messages))

    def abort(self, messages: list[Any]) -> None:
        self.job.abort()
