"""Datasets as Polars scans."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any, Protocol

import polars as pl
from polars.io.plugins import register_io_source

from .. import _native
from .._options import BatchFormat

if TYPE_CHECKING:
    import pyarrow as pa


class _Scannable(Protocol):
    """What a scan needs of a `Dataset`."""

    @property
    def _native(self) -> _native.Dataset: ...

    @property
    def schema(self) -> pa.Schema: ...

    def limit(self, n: int) -> _Scannable: ...

    def select(self, *columns: str) -> _Scannable: ...

    def _converted(self, size: int | None, batch_format: BatchFormat, uniform: bool) -> Any: ...


def scan(dataset: _Scannable) -> pl.LazyFrame:
    """What `Dataset.to_polars` returns."""

    def schema() -> pl.Schema:
        return pl.DataFrame(dataset._native.settled_schema().empty_table()).schema

    def frames(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        rows = dataset if limit is None else dataset.limit(limit)
        if columns is not None:
            tested = [] if predicate is None else predicate.meta.root_names()
            # Rows cannot be counted without a column.
            needed = dict.fromkeys([*columns, *tested]) or dataset.schema.names[:1]
            rows = rows.select(*needed)
        batches = rows._converted(None, "arrow", uniform=True)
        with closing(batches):
            for batch in batches:
                frame = pl.DataFrame(batch)
                frame = frame if predicate is None else frame.filter(predicate)
                yield frame.select(map(frame.get_column, columns)) if columns else frame

    return register_io_source(frames, schema=schema)
