"""Arrow batches in the forms that users ask for. No value changes on the way."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from .. import _native
from .._errors import InvalidError
from .._options import BatchFormat
from .tensors import copied, to_numpy, to_torch
from .values import decoder

ENCODING_KEY = b"shardmill:encoding"


def converted(batch: _native.Batch, batch_format: BatchFormat, writable: bool) -> Any:
    """`writable` copies what would be a view of the batch."""
    if batch_format == "arrow":
        return batch.arrow
    names = enumerate(_unique(batch.names))
    if batch_format == "pandas":
        import pandas as pd

        return pd.DataFrame({name: _series(batch, index) for index, name in names}, copy=writable)
    column = _torch_column if batch_format == "torch" else _numpy_column
    return {name: column(batch, index, writable) for index, name in names}


def _unique(names: list[str]) -> list[str]:
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InvalidError(f'two columns are named "{twice}"; rename one, or use the arrow format')
    return names


def without_views(array: pa.Array) -> pa.Array:
    """Few of pyarrow's functions take the string views that Polars uses."""
    if pa.types.is_dictionary(array.type):
        values = without_views(array.dictionary)
        return pa.DictionaryArray.from_arrays(array.indices, values, ordered=array.type.ordered)
    if pa.types.is_string_view(array.type):
        return array.cast(pa.large_string())
    return array.cast(pa.large_binary()) if pa.types.is_binary_view(array.type) else array


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_())


def _numpy_column(batch: _native.Batch, index: int, copy: bool = False) -> Any:
    """Numbers are read-only views, masked where they are null. Ragged rows are objects."""
    if (tensors := batch.tensors(index, False)) is None:
        array = _other_values(batch.arrow.column(index))
        # Only a tensor of objects has axes, and a function gets it as one array for each row.
        arrays = list(array) if copy and array.ndim > 1 else array
    else:
        arrays = to_numpy(tensors)
    arrays = copied(arrays) if copy else arrays
    return _objects(arrays) if isinstance(arrays, list) else arrays


def _torch_column(batch: _native.Batch, index: int, copy: bool) -> Any:
    """Tensors where the column holds plain numbers, and otherwise a list."""
    # torch has no read-only tensors. A batch that is not copied is the consumer's alone.
    if (tensors := batch.tensors(index, not copy)) is None:
        values = _other_values(batch.arrow.column(index))
        return values.tolist() if values.dtype == object else list(values)
    return to_torch(copied(to_numpy(tensors)) if copy else to_numpy(tensors))


def _other_values(array: pa.Array) -> Any:
    """A column that fits no tensor: times in numpy's own types, and the rest as objects."""
    kind = array.type
    if isinstance(kind, pa.FixedShapeTensorType) and array.null_count == 0:
        return _other_values(array.storage.flatten()).reshape(len(array), *kind.shape)
    if isinstance(kind, pa.BaseExtensionType):
        return _other_values(array.storage)
    if pa.types.is_dictionary(kind):
        return _other_values(without_views(array).dictionary_decode())
    if pa.types.is_nested(kind) or pa.types.is_time(kind) or pa.types.is_decimal(kind):
        return _objects(_python_list(array))
    return _objects([None] * len(array)) if kind == pa.null() else array.to_numpy(False)


def _python_list(array: pa.Array) -> list[Any]:
    _refuse_nanoseconds(array)
    values: list[Any] = array.to_pylist()
    return values


def _refuse_nanoseconds(array: pa.Array) -> None:
    if "time64[ns]" not in str(array.type):
        return
    if array.type == pa.time64("ns"):
        try:
            array.cast(pa.time64("us"))
        except pa.ArrowInvalid:
            raise InvalidError(
                "a time of day has nanoseconds, which Python's times cannot hold; declare it as "
                "string with schema=, or use the arrow format"
            ) from None
    elif pa.types.is_struct(array.type):
        for member in array.flatten():
            _refuse_nanoseconds(member)
    elif pa.types.is_dictionary(array.type):
        _refuse_nanoseconds(array.dictionary)
    elif hasattr(array, "values"):
        _refuse_nanoseconds(array.values)


def _objects(values: list[Any]) -> Any:
    return np.fromiter(values, dtype=object, count=len(values))


def _series(batch: _native.Batch, index: int) -> Any:
    import pandas as pd

    array = batch.arrow.column(index)
    kind = array.type
    if is_number(kind) and array.null_count:
        # numpy's types would turn a null into NaN, and large integers into floats with it.
        return pd.arrays.ArrowExtensionArray(array)
    if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        values = _numpy_column(batch, index)
        return pd.Series(_objects(list(values)) if values.ndim > 1 else values, dtype=object)
    return without_views(array).to_pandas()


def rows_of(batch: pa.RecordBatch, unpickle: bool) -> list[dict[str, Any]]:
    """Python values: JSON is parsed, tensors keep their shape, and MDS cells are decoded."""
    columns = [
        _values(field, column, unpickle)
        for field, column in zip(batch.schema, batch.columns, strict=True)
    ]
    names = _unique(batch.schema.names)
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _values(field: pa.Field, array: pa.Array, unpickle: bool) -> list[Any]:
    if isinstance(field.type, pa.FixedShapeTensorType):
        return list(_numpy_column(_native.Batch(pa.record_batch([array], [field.name])), 0))
    decode, values = _decoder(field, unpickle), _python_list(array)
    return list(map(decode, values)) if decode else values


def _decoder(field: pa.Field, unpickle: bool) -> Callable[[Any], Any] | None:
    metadata = field.metadata or {}
    extension = (
        getattr(field.type, "extension_name", None)
        or metadata.get(b"ARROW:extension:name", b"").decode()
    )
    stored = pa.types.is_binary(field.type) or pa.types.is_string(field.type)
    encoding = metadata.get(ENCODING_KEY, b"").decode() if stored else ""
    return decoder("json" if extension == "arrow.json" else encoding, unpickle=unpickle)


def row_decoders(rows: _native.Rows) -> list[tuple[str, Callable[[Any], Any]]]:
    """What makes the cells of `rows.row()` those of `rows_of`, for the columns that need it."""

    def of(field: pa.Field, is_plain: bool) -> Callable[[Any], Any] | None:
        if is_plain:
            return _decoder(field, False)
        if isinstance(field.type, pa.FixedShapeTensorType):
            return lambda cell: _numpy_column(cell, 0)[0]
        return lambda cell: _values(field, cell.arrow.column(0), False)[0]

    columns = zip(_unique(rows.schema.names), map(of, rows.schema, rows.are_plain), strict=True)
    return [(name, decode) for name, decode in columns if decode]
