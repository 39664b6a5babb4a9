"""`Dataset.indexed`, and rows by their numbers."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, SupportsIndex

from . import _native
from ._convert.progress import meter
from ._errors import InvalidError, MissingRowError, UnsupportedError
from ._native import Dataset as Native
from ._native import Rows
from ._options import Executor, Path, is_on_ray

if TYPE_CHECKING:
    import pyarrow as pa
    from typing_extensions import Self


class Indexable:
    """The part of `Dataset` that makes it a map-style one."""

    # Each is found when it is first needed.
    _values: Rows | None = None
    _typed: Rows | None = None
    _decoders: list[tuple[str, Callable[[Any], Any]]] | None = None

    @property
    def _native(self) -> Native:
        raise NotImplementedError

    def _with_plan(self, plan: Native) -> Self:
        raise NotImplementedError

    def indexed(self, path: Path | None = None, *, executor: Executor = "local") -> Self:
        """The same rows, counted once, so that the loader and `ds[i]` can treat them like MDS.

        `path` is a folder or URL in which machines share the counts. Without it, each machine
        keeps its own in its cache. A function in the plan needs a `version`.
        """
        folder = None if path is None else os.fsdecode(path)
        with meter() as progress:
            plan = _native.indexed(self._native, folder, is_on_ray(executor), progress)
        return self._with_plan(plan)

    # Python would otherwise answer `"id" in ds` by reading every row.
    __contains__ = None

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return self._as_written().count

    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]:
        """A row as `iter_rows` gives it. A negative number counts from the end."""
        rows = self._values or self._as_written()
        if self._decoders is None:
            from ._batches.formats import row_decoders

            self._decoders = row_decoders(rows)
        row = rows.row(_row_number(index, rows.count))
        for name, decode in self._decoders:
            row[name] = decode(row[name])
        return row

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[dict[str, Any]]:
        """For torch's `DataLoader`, whose rows are then fetched together."""
        from ._batches.formats import rows_of

        return rows_of(_taken(self._as_written(), indices), False)

    def take(self, indices: Iterable[SupportsIndex]) -> pa.RecordBatch:
        """The rows with these numbers, in this order. A number may be repeated."""
        self._typed = self._typed or self._rows(as_written=False)
        return _taken(self._typed, indices)

    def _as_written(self) -> Rows:
        self._values = self._values or self._rows(as_written=True)
        return self._values

    def _rows(self, *, as_written: bool) -> Rows:
        if (rows := Rows.of(self._native, as_written)) is None:
            raise UnsupportedError(
                "this dataset's row counts are unknown, so it has no length and its rows have no "
                "numbers; end it with indexed(), or use count() and iter_rows()"
            )
        return rows


def _taken(rows: Rows, indices: Iterable[SupportsIndex]) -> pa.RecordBatch:
    if hasattr(indices, "to_pylist"):
        indices = indices.to_pylist()
    elif hasattr(indices, "tolist"):
        indices = indices.tolist()
    if not isinstance(indices, Iterable):
        raise InvalidError(
            "take needs the numbers of rows, as in take([9, 2]); limit(n) gives the first n"
        )
    return rows.take([_row_number(index, rows.count) for index in indices])


def _row_number(index: SupportsIndex, count: int) -> int:
    if type(index) is int and 0 <= index < count:
        return index
    if isinstance(index, bool) or not hasattr(index, "__index__"):
        raise UnsupportedError(
            f"{index!r} is not a row's number; take() gives several rows, and select() some columns"
        )
    number = operator.index(index)
    if not -count <= number < count:
        raise MissingRowError(f"there is no row {number} in a dataset of {count:,}")
    return number % count
