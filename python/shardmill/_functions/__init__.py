"""The user's code in the one form that the engine calls: an argument in, Arrow batches out."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from .. import _native
from .._errors import InvalidError, ShardmillError
from .._options import BatchFormat
from . import arrow_sources, expression
from .hints import explaining_text_columns
from .identity import code_digest, name_of, unique_name

if TYPE_CHECKING:
    import pyarrow as pa

Batches = Generator["pa.RecordBatch", None, None]
Call = Callable[[Any], Batches]


class UnreadableFileError(Exception):
    """Tells the engine that a reader has failed on a file which may be skipped."""


def _required(result: Any, function: Any) -> Any:
    if result is None:
        raise InvalidError(
            f"{name_of(function)} returned None, which would drop rows; return or yield batches, "
            "or return an empty list"
        )
    return result


class _Named:
    version: str | None

    @property
    def _code(self) -> Any:
        raise NotImplementedError

    @property
    def name(self) -> str:
        return (unique_name if self.version else name_of)(self._code)

    @property
    def code_digest(self) -> str:
        return code_digest(self._code) if self.version else ""


@dataclass(frozen=True)
class Reader(_Named):
    reader: Callable[[Any], Any]
    role: Literal["reader"] = "reader"
    version: str | None = None
    skips: bool = False
    batch_size = None

    @property
    def _code(self) -> Any:
        return self.reader

    @property
    def fingerprint(self) -> str | None:
        return self.version

    def start(self) -> Call:
        return self._read

    def _read(self, opened: _native.OpenFile) -> Batches:
        from .._batches.ingest import batches_of
        from .file import File

        file = File(opened)
        try:
            yield from batches_of(_required(self.reader(file), self.reader))
        except (ShardmillError, MemoryError, ImportError):
            raise
        except Exception as error:
            if not self.skips or file._failures:
                raise
            raise UnreadableFileError(f"{type(error).__name__}: {error}") from error
        finally:
            file._release()

    def __str__(self) -> str:
        return f"read_files({name_of(self.reader)})"


@dataclass(frozen=True)
class Map(_Named):
    function: Callable[..., Any]
    batch_size: int | None
    batch_format: BatchFormat
    version: str | None = None

    @property
    def _code(self) -> Any:
        return self.function

    @property
    def fingerprint(self) -> str | None:
        return self.version and f"{self.batch_format} {self.version}"

    @property
    def role(self) -> Literal["map", "class", "object"]:
        if inspect.isroutine(self._target):
            return "map"
        return "class" if self.version or isinstance(self._target, type) else "object"

    @property
    def _target(self) -> Any:
        function = self.function
        return function.func if isinstance(function, functools.partial) else function

    def start(self) -> Call:
        return functools.partial(self._call, self._for_one_pass())

    def _for_one_pass(self) -> Any:
        if self.role != "class":
            return self.function
        if isinstance(self._target, type):
            return self.function()
        # A version promises the same rows from every pass, so none may inherit another's state.
        try:
            return copy.deepcopy(self.function)
        except TypeError as error:
            raise InvalidError(
                f"with a version, each pass needs a copy of the {self.name} object, but "
                f"{error}; pass its class, or a function"
            ) from error

    def _call(self, function: Any, batch: _native.Batch | None) -> Batches:
        from .._batches.formats import converted
        from .._batches.ingest import batches_of

        if batch is None:
            owner = function.func if isinstance(function, functools.partial) else function
            yield from batches_of(owner.flush() if hasattr(owner, "flush") else None)
            return
        with explaining_text_columns(batch, self.batch_format):
            result = function(converted(batch, self.batch_format, writable=True))
            result = _required(result, function) if self.role == "map" else result
            schema = None if self.batch_format == "arrow" else batch.arrow.schema
            yield from batches_of(result, schema)

    def __str__(self) -> str:
        return f"map_batches({name_of(self.function)})"


@dataclass(frozen=True)
class Filter(_Named):
    predicate: Any
    batch_format: BatchFormat
    role: Literal["filter"] = "filter"
    version: str | None = None
    batch_size = None

    @property
    def _code(self) -> Any:
        return self.predicate

    @property
    def fingerprint(self) -> str | None:
        if callable(self.predicate):
            return self.version and f"{self.batch_format} {self.version}"
        return expression.fingerprint(self.predicate, self.version)

    @property
    def column_text(self) -> str | None:
        return None if callable(self.predicate) else expression.column_text(self.predicate)

    def start(self) -> Call:
        return self._filter

    def _filter(self, batch: _native.Batch) -> Batches:
        import pyarrow as pa

        from .._batches.formats import converted
        from .._batches.ingest import array_of

        shown = batch.typed(self.column_text)
        if callable(self.predicate):
            with explaining_text_columns(shown, self.batch_format):
                kept = self.predicate(converted(shown, self.batch_format, True))
            mask = array_of("the mask", kept)
        else:
            mask = expression.evaluate(self.predicate, shown.arrow)
        if mask.type != pa.bool_() or len(mask) != len(batch):
            raise InvalidError(
                f"{name_of(self.predicate)} returned {len(mask)} values of type {mask.type} for "
                f"{len(batch)} rows; return one boolean for each row"
            )
        yield batch.filter(pa.record_batch({"mask": mask}))

    def __str__(self) -> str:
        return f"filter({name_of(self.predicate) if callable(self.predicate) else self.predicate})"


@dataclass
class ArrowSource:
    source: Any
    role: Literal["source"] = "source"
    batch_size = None
    _opened: bool = field(default=False, init=False)
    _gave_rows: bool = field(default=False, init=False)

    def start(self) -> Call:
        return self._read

    def _read(self, _: None) -> Batches:
        import pyarrow as pa

        exhausted = InvalidError(
            f"this {type(self.source).__name__} can be read only once, and has been; make a new "
            "one, or pass a table"
        )
        if self._opened and isinstance(self.source, Iterator | pa.RecordBatchReader):
            raise exhausted
        self._opened, gave_rows, rows = True, self._gave_rows, 0
        with closing(arrow_sources.batches(self.source)) as batches:
            for batch in batches:
                rows += len(batch)
                self._gave_rows = self._gave_rows or rows > 0
                yield batch
        if gave_rows and not rows:
            raise exhausted

    def __str__(self) -> str:
        return f"from_arrow({type(self.source).__name__})"
