"""What `from_arrow` takes, and all of its rows and columns as a stream."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any

from .._errors import InvalidError, warn

if TYPE_CHECKING:
    import pyarrow as pa

_BATCH_BYTES = 1 << 20
_MOST_ROWS = 10_000
_ROWS_OF_UNKNOWN_SIZE = 100


def _is_a(module: str, source: object, *names: str) -> bool:
    return any(isinstance(source, getattr(sys.modules.get(module), name, ())) for name in names)


def check(source: Any) -> None:
    if _is_a("datasets", source, "DatasetDict", "IterableDatasetDict"):
        splits = ", ".join(map(str, source))
        first = next(iter(source), "train")
        raise InvalidError(f'it holds several splits ({splits}); pass one, as in source["{first}"]')
    if _is_a("datasets", source, "Dataset") and source.format["type"] == "custom":
        raise InvalidError(
            "the dataset's transform would not be applied; use its map(), or pass "
            "source.with_format(None) for the stored rows"
        )
    if not (
        hasattr(source, "__arrow_c_stream__")
        or _is_a("datasets", source, "Dataset", "IterableDataset")
    ):
        raise InvalidError(
            f"a {type(source).__name__} has no __arrow_c_stream__; pass a pyarrow table or reader, "
            "a Polars or pandas DataFrame, a DuckDB relation, or a Hugging Face dataset"
        )


def batches(source: Any) -> Generator[pa.RecordBatch, None, None]:
    """Where the schema is known, an empty first batch gives it, even for a source without rows."""
    import pyarrow as pa

    from .._batches.ingest import empty_batch

    if _is_a("datasets", source, "Dataset", "IterableDataset"):
        yield from _hugging_face_batches(source)
        return
    # A reader's own exceptions would come through the C interface as text.
    is_reader = isinstance(source, pa.RecordBatchReader)
    with closing(source if is_reader else pa.RecordBatchReader.from_stream(source)) as reader:
        index, done = _range_index(source, reader.schema), 0
        for batch in itertools.chain([empty_batch(reader.schema)], reader):
            if index is not None:
                column = pa.array(index[done : done + len(batch)], pa.int64())
                batch = batch.append_column(index.name, column).replace_schema_metadata()
            done += len(batch)
            yield batch


def _hugging_face_batches(source: Any) -> Iterator[pa.RecordBatch]:
    """A dataset's own table still holds the rows that a filter, a select or a shuffle has moved."""
    from .._batches.ingest import batches_of, empty_batch

    if source.features is None:
        # Without features, the library fails to join rows that differ in their keys or types.
        yield from batches_of(source.with_format(None).iter(_ROWS_OF_UNKNOWN_SIZE))
        return
    rows = _ROWS_OF_UNKNOWN_SIZE
    if _is_a("datasets", source, "Dataset"):
        rows = _BATCH_BYTES * source.data.num_rows // max(source.data.nbytes, 1)
    yield empty_batch(source.features.arrow_schema)
    for table in source.with_format("arrow").iter(min(max(rows, 1), _MOST_ROWS)):
        # After a shuffle, each row of a table is a chunk of its own.
        yield from table.combine_chunks().to_batches()


def _range_index(source: Any, schema: pa.Schema) -> Any:
    """A frame's named index of evenly spaced integers, which Arrow has in its metadata alone."""
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    name = indexes[0].get("name") if len(indexes) == 1 and isinstance(indexes[0], dict) else None
    if not isinstance(name, str) or name in schema.names:
        return None
    if _is_a("pandas", source, "DataFrame"):
        return source.index
    # A table keeps that metadata when it is sorted or filtered.
    warn(
        f'the pandas index "{name}" is only in the metadata, and is left out; pass the frame '
        "itself, or call its reset_index() first"
    )
    return None
