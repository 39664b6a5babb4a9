"""Spark's column types as Arrow's and back, and the encodings that suit them."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import ArrayType, DoubleType, StructField, StructType

from .. import _native
from .._errors import InvalidError

# Sparse vectors are made dense this many numbers at a time.
_DENSE_AT_A_TIME = 1 << 21
_ALREADY_ENCODED = ("pil", "png", "jpeg", "pkl")
# The encodings that mosaicml-streaming gives these types, which hold no negative number.
_UNSIGNED = {"int8": "uint8", "int16": "uint16"}
_ACCEPTED = re.compile(
    r"u?int(8|16|32|64)|float(32|64)|str|str_decimal|bytes|json|ndarray:\w+(:[\d,]+)?"
)


def quoted(name: str) -> str:
    """Backticks keep a dot from meaning a member."""
    return "`" + name.replace("`", "``") + "`"


def _is_vector(field: StructField) -> bool:
    return type(field.dataType).__name__ == "VectorUDT"


def _to_arrow(schema: StructType) -> pa.Schema:
    zoned = "timezone" in inspect.signature(to_arrow_schema).parameters
    options: dict[str, Any] = {"timezone": "UTC"} if zoned else {}
    return to_arrow_schema(schema, **options)


def arrow_schema(schema: StructType) -> pa.Schema:
    """The schema that the dataset keeps."""
    return pa.schema(map(_arrow_field, schema))


def _arrow_field(field: StructField) -> pa.Field:
    kind = ArrayType(DoubleType()) if _is_vector(field) else field.dataType
    refusal = InvalidError(
        f"column `{field.name}`: {kind} is not supported by dataframe_to_mds; cast it to a string"
    )
    # These arrive as structs of Spark's own binary formats.
    if re.search(r"\b(Variant|Geometry|Geography)Type\(", repr(kind)):
        raise refusal
    try:
        return _to_arrow(StructType([StructField(field.name, kind)])).field(0)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise refusal from error


def default_encodings(schema: StructType) -> dict[str, str]:
    return dict(_native.default_encodings(arrow_schema(schema)))


def check_columns(schema: StructType, columns: Mapping[str, str]) -> None:
    """Raises what mosaicml-streaming does, for mistakes that are mistakes here too."""
    chosen = StructType([field for field in schema if field.name in columns])
    usual = default_encodings(chosen) if len(chosen) else {}
    for name, encoding in columns.items():
        if name not in usual:
            raise InvalidError(f"{name} is not a column of input dataframe: {schema.names}")
        if encoding in _ALREADY_ENCODED:
            if usual[name] != "bytes":
                raise InvalidError(f"Non-binary col {name} cannot encode as {encoding}.")
        elif not (isinstance(encoding, str) and _ACCEPTED.fullmatch(encoding)):
            raise InvalidError(f"{encoding} is not supported by dataframe_to_mds")
        elif encoding == "json":
            if usual[name] == "bytes":
                raise InvalidError(f"{name} can not be encoded by MDS JSON.")
        elif not _suits(encoding, usual[name]):
            raise InvalidError(
                f"Mismatched types: column name `{name}` is `{usual[name]}` in DataFrame but "
                f"`{encoding}` in user_defined_cols"
            )


def _suits(encoding: str, usual: str) -> bool:
    unshaped = ":".join(encoding.split(":")[:2])
    nested = usual == "json" and encoding.startswith("ndarray:")
    return nested or unshaped in (usual, _UNSIGNED.get(usual))


def plain_batches(schema: StructType, batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
    """Spark's batches, with ML vectors as lists of numbers."""
    vectors = [at for at, field in enumerate(schema) if _is_vector(field)]
    if not vectors:
        yield from batches
        return
    for batch in batches:
        widths = (batch.column(at).field("size").fill_null(0).to_numpy() for at in vectors)
        step = max(_DENSE_AT_A_TIME // max(sum(int(it.max(initial=0)) for it in widths), 1), 1)
        for start in range(0, len(batch), step):
            columns = batch.slice(start, step).columns
            columns = [_dense(it) if at in vectors else it for at, it in enumerate(columns)]
            yield pa.RecordBatch.from_arrays(columns, names=batch.schema.names)


def _dense(vectors: pa.StructArray) -> pa.Array:
    """A vector is its values, and if it is sparse, its size and their indices."""
    kind, size, indices, values = vectors.flatten()
    is_sparse = kind.fill_null(1).to_numpy() == 0
    counts = values.value_lengths().fill_null(0).to_numpy()
    lengths = np.where(is_sparse, size.fill_null(0).to_numpy(), counts)
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    places = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    places[np.repeat(is_sparse, counts)] = indices.flatten().to_numpy()
    numbers = np.zeros(offsets[-1])
    numbers[places + np.repeat(offsets[:-1], counts)] = values.flatten().to_numpy()
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), numbers, mask=vectors.is_null())


def spark_schema(schema: pa.Schema) -> StructType:
    return from_arrow_schema(pa.schema(map(_for_spark, schema)), prefer_timestamp_ntz=True)


def spark_batches(schema: StructType, batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
    """A cast that would change a value is an error."""
    wanted = _to_arrow(schema)
    return (batch.cast(wanted) for batch in batches)


def _for_spark(field: pa.Field) -> pa.Field:
    return pa.field(field.name, _spark_has(field.type))


def _spark_has(kind: pa.DataType) -> pa.DataType:
    """The nearest type that Spark has."""
    types = pa.types
    if isinstance(kind, pa.BaseExtensionType):
        return _spark_has(kind.storage_type)
    if types.is_dictionary(kind):
        return _spark_has(kind.value_type)
    if types.is_map(kind):
        return pa.map_(_spark_has(kind.key_type), _spark_has(kind.item_type))
    if types.is_struct(kind):
        return pa.struct(map(_for_spark, kind))
    if types.is_nested(kind):
        return pa.list_(_spark_has(kind.value_type))
    if types.is_time(kind) or types.is_string_view(kind):
        return pa.string()
    return {
        pa.uint8(): pa.int16(),
        pa.uint16(): pa.int32(),
        pa.uint32(): pa.int64(),
        pa.uint64(): pa.decimal128(20),
        pa.float16(): pa.float32(),
        pa.date64(): pa.date32(),
        pa.binary_view(): pa.binary(),
    }.get(kind, kind)
