"""The lazy dataset."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, Literal, overload

from . import _native
from ._convert.write import Writable
from ._errors import InvalidError
from ._functions import Filter, Map
from ._handle import Handle
from ._native import Dataset as Native
from ._operators import Transformable
from ._options import BatchFormat, checked_format, checked_version, encoded, whole_number
from ._paths import InputFiles
from ._rows import Indexable
from ._train.loadable import Loadable

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa
    import pyarrow.compute as pc
    import ray.data

# Rows become Python objects a few at a time, since those take many times their size in Arrow.
_ROWS_AT_A_TIME = 256


class Dataset(Transformable, Indexable, Loadable, Writable):
    """Rows in a fixed order, read only when they are needed. The `read` functions make one."""

    def __init__(self, state: _native.Dataset | Handle) -> None:
        self._state = state

    @property
    def _native(self) -> _native.Dataset:
        # An unpickled dataset looks for its files only when it is used.
        if isinstance(self._state, Handle):
            self._state = self._state.open()
        return self._state

    def _with_plan(self, plan: Native) -> Any:
        return Dataset(plan)

    def __reduce__(self) -> tuple[Any, ...]:
        state = self._state
        return Dataset, (state if isinstance(state, Handle) else Handle.of(state),)

    @property
    def schema(self) -> pa.Schema:
        """From metadata where there is some, and otherwise from the first batch."""
        return self._native.schema()

    def count(self) -> int:
        """The number of rows, from metadata where there is some, and otherwise by reading."""
        return self._native.count()

    def input_files(self) -> Sequence[str]:
        """The absolute paths or URLs of the files, in order. Each is made when it is asked for."""
        first, end, _ = self._native.file_span()
        return InputFiles(self, range(first, end))

    def select(self, *columns: str) -> Dataset:
        """Only these columns, in this order. No other is decoded, unless a step before needs it."""
        if not all(isinstance(column, str) for column in columns):
            raise InvalidError('name each column as an argument of its own: select("a", "b")')
        return Dataset(self._native.then(encoded(select=columns)))

    def limit(self, n: int) -> Dataset:
        """The first `n` rows. Reading stops after them."""
        return Dataset(self._native.then(encoded(limit=whole_number("the limit", n, 0))))

    def split(self, n: int) -> list[Dataset]:
        """`n` datasets of about equal size that, in order, hold each row once."""
        return [
            Dataset(part) for part in self._native.split(whole_number("the number of parts", n))
        ]

    def filter(
        self,
        predicate: str | pc.Expression | Callable[[Any], Any],
        *,
        batch_format: BatchFormat = "numpy",
        version: str | None = None,
    ) -> Dataset:
        """The rows that pass SQL text, a pyarrow expression, or a function from a batch to a mask.

        A function needs a `version`, as in `map_batches`, for a job to be resumed.
        """
        if isinstance(predicate, str):
            return Dataset(_native.filter(self._native, predicate))
        if not callable(predicate) and type(predicate).__module__ != "pyarrow._compute":
            raise InvalidError(
                'filter takes SQL text such as "a > 0", a pyarrow expression, or a function'
            )
        function = Filter(predicate, checked_format(batch_format), version=checked_version(version))
        return Dataset(self._native.apply(function))

    def map_batches(
        self,
        fn: Callable[..., Any],
        *,
        batch_size: int | None = None,
        batch_format: BatchFormat = "numpy",
        version: str | None = None,
    ) -> Dataset:
        """What `fn` returns or yields for each batch, in order.

        A function is called on several threads at once. A class is made once for each pass and
        called in turn, and so is its `flush()` at the end, if it has one.

        `version` vouches that the same batch always gives the same rows, so that a job can be
        resumed or divided into parts. Change it whenever you change what `fn` does.
        """
        if not callable(fn):
            raise InvalidError("map_batches takes a function, a generator function or a class")
        function = Map(
            fn, _batch_size(batch_size), checked_format(batch_format), checked_version(version)
        )
        return Dataset(self._native.apply(function))

    @overload
    def iter_batches(
        self, *, batch_size: int | None = None, batch_format: Literal["numpy", "torch"] = "numpy"
    ) -> Iterator[dict[str, Any]]: ...

    @overload
    def iter_batches(
        self, *, batch_size: int | None = None, batch_format: Literal["arrow"]
    ) -> Iterator[pa.RecordBatch]: ...

    @overload
    def iter_batches(
        self, *, batch_size: int | None = None, batch_format: Literal["pandas"]
    ) -> Iterator[pd.DataFrame]: ...

    def iter_batches(
        self, *, batch_size: int | None = None, batch_format: BatchFormat = "numpy"
    ) -> Iterator[Any]:
        """Batches of `batch_size` rows, the last aside, or else of about a mebibyte."""
        return self._converted(_batch_size(batch_size), checked_format(batch_format))

    def iter_rows(self, *, unpickle: bool = False) -> Iterator[dict[str, Any]]:
        """A dict of Python values for each row. `unpickle` runs the code in MDS `pkl` columns."""
        from ._batches.formats import rows_of

        with closing(self._native.as_written().batches(None, False)) as batches:
            for batch in batches:
                for start in range(0, len(batch), _ROWS_AT_A_TIME):
                    yield from rows_of(batch.slice(start, _ROWS_AT_A_TIME), unpickle)

    def to_polars(self) -> pl.LazyFrame:
        """A lazy scan, which honours the query's projection, predicate and limit."""
        from ._batches.polars import scan

        return scan(self)

    def to_ray(self) -> ray.data.Dataset:
        """A lazy Ray dataset, whose read tasks carry no list of files and yield block by block."""
        from ._ray.source import read

        return read(self._native)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        import pyarrow as pa

        batches = self._converted(None, "arrow", uniform=True)
        reader = pa.RecordBatchReader.from_batches(self._native.settled_schema(), batches)
        return reader.__arrow_c_stream__(requested_schema)

    def _converted(
        self, size: int | None, batch_format: BatchFormat, uniform: bool = False
    ) -> Iterator[Any]:
        with closing(self._native.batches(size, uniform)) as batches:
            if batch_format == "arrow":
                yield from batches
                return
            from ._batches.formats import converted

            # Tensors and frames can be written to, and an Arrow source's memory is the user's.
            borrowed = _native.lines(self._native)[0][0] == "source"
            writable = batch_format == "pandas" or (batch_format == "torch" and borrowed)
            while (batch := batches.next_batch()) is not None:
                yield converted(batch, batch_format, writable)

    def __repr__(self) -> str:
        lines = self._plan_lines()
        if columns := self._native.known_schema():
            lines.append(", ".join(f"{name}: {kind}" for name, kind in columns))
        return "Dataset(\n" + "".join(f"  {line}\n" for line in lines) + ")"

    def _repr_html_(self) -> str:
        """What a notebook shows: the plan, the columns and the first rows."""
        return self._native.html("\n".join(self._plan_lines()))

    def _plan_lines(self) -> list[str]:
        (kind, source), *steps = _native.lines(self._native)
        lines = [str(source) if kind == "source" else "standard input"]
        if kind == "files":
            files = self.input_files()
            count = f"{len(files):,} {source[0]} file{'' if len(files) == 1 else 's'}"
            lines = [f"{count}, {self._native.file_span()[2]:,} bytes: {files!r}"]
            steps = [("select", source[1]), *steps] if source[1] else steps
        return lines + [f"select({it})" if name == "select" else str(it) for name, it in steps]


def _batch_size(size: int | None) -> int | None:
    return None if size is None else whole_number("batch_size", size)
