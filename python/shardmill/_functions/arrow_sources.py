"""What `from_arrow` takes, and all of its rows and columns as a stream."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator, Sized
from typing import TYPE_CHECKING, Any

from .._errors import InvalidError

if TYPE_CHECKING:
    import pyarrow as pa

_BATCH_BYTES = 1 << 20
_MOST_ROWS = 10_000
_ROWS_OF_UNKNOWN_SIZE = 100


def _is_hugging_face(source: object, *names: str) -> bool:
    module = sys.modules.get("datasets")
    return any(isinstance(source, getattr(module, name, ())) for name in names)


def check(source: Any) -> None:
    if _is_hugging_face(source, "DatasetDict", "IterableDatasetDict"):
        splits = ", ".join(map(str, source))
        first = next(iter(source), "train")
        raise InvalidError(f'it holds several splits ({splits}); pass one, as in source["{first}"]')
    if _is_hugging_face(source, "Dataset") and source.format["type"] == "custom":
        raise InvalidError(
            "the dataset's transform would not be applied; use its map(), or pass "
            "source.with_format(None) for the stored rows"
        )
    if not (
        hasattr(source, "__arrow_c_stream__")
        or _is_hugging_face(source, "Dataset", "IterableDataset")
    ):
        raise InvalidError(
            f"a {type(source).__name__} has no __arrow_c_stream__; pass a pyarrow table or reader, "
            "a Polars or pandas DataFrame, a DuckDB relation, or a Hugging Face dataset"
        )


def reader_of(source: Any) -> pa.RecordBatchReader:
    import pyarrow as pa

    # A reader's own exceptions would come through the C interface as text.
    if isinstance(source, pa.RecordBatchReader):
        return source
    if _is_hugging_face(source, "Dataset", "IterableDataset"):
        return _hugging_face_reader(source)
    reader = pa.RecordBatchReader.from_stream(source)
    return _with_range_index(reader, source) if isinstance(source, Sized) else reader


def _hugging_face_reader(source: Any) -> pa.RecordBatchReader:
    """A dataset's own table still holds the rows that a filter, a select or a shuffle has moved."""
    import pyarrow as pa

    rows = _ROWS_OF_UNKNOWN_SIZE
    if _is_hugging_face(source, "Dataset"):
        rows = _BATCH_BYTES * source.data.num_rows // max(source.data.nbytes, 1)
    tables = iter(source.with_format("arrow").iter(min(max(rows, 1), _MOST_ROWS)))
    first = list(itertools.islice(tables, 1))
    schema = first[0].schema if first else getattr(source.features, "arrow_schema", pa.schema([]))
    # After a shuffle, each row of a table is a chunk of its own.
    batches = (
        it for table in itertools.chain(first, tables) for it in table.combine_chunks().to_batches()
    )
    return pa.RecordBatchReader.from_batches(schema, batches)


def _with_range_index(reader: pa.RecordBatchReader, source: Sized) -> pa.RecordBatchReader:
    """pandas keeps a named index of evenly spaced integers in the schema's metadata alone."""
    import pyarrow as pa

    indexes = (reader.schema.pandas_metadata or {}).get("index_columns", [])
    index = indexes[0] if len(indexes) == 1 and isinstance(indexes[0], dict) else {}
    if not isinstance(name := index.get("name"), str) or name in reader.schema.names:
        return reader
    values = range(index["start"], index["stop"], index["step"])
    if len(values) != len(source):
        return reader
    field = pa.field(name, pa.int64())
    metadata = {key: value for key, value in reader.schema.metadata.items() if key != b"pandas"}

    def batches() -> Iterator[pa.RecordBatch]:
        done = 0
        for batch in reader:
            column = pa.array(values[done : done + len(batch)], field.type)
            done += len(batch)
            yield batch.append_column(field, column).replace_schema_metadata(metadata)

    schema = reader.schema.append(field).with_metadata(metadata)
    return pa.RecordBatchReader.from_batches(schema, batches())
