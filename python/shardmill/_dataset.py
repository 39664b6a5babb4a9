"""The lazy dataset."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING

from . import _native
from ._errors import InvalidError
from ._write import Writable

if TYPE_CHECKING:
    import pyarrow as pa


class Dataset(Writable):
    """Rows in a fixed order, read only when they are needed. The `read` functions make one."""

    def __init__(self, native: _native.Dataset) -> None:
        self._native = native

    @property
    def schema(self) -> pa.Schema:
        return self._native.schema()

    def count(self) -> int:
        """The number of rows, from metadata where the format has it."""
        return self._native.count()

    def select(self, *columns: str) -> Dataset:
        return Dataset(self._native.select(list(columns)))

    def limit(self, n: int) -> Dataset:
        """The first `n` rows. Reading stops after them."""
        if n < 0:
            raise InvalidError(f"the limit is {n}; it must be 0 or more")
        return Dataset(self._native.limit(n))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        import pyarrow as pa

        reader = pa.RecordBatchReader.from_batches(self.schema, self._blocks())
        return reader.__arrow_c_stream__(requested_schema)

    def _blocks(self) -> Iterator[pa.RecordBatch]:
        with closing(self._native.blocks()) as blocks:
            yield from blocks
