"""Arrow batches in the forms that users ask for. No value changes on the way."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa

from .._errors import InvalidError
from .._options import BatchFormat
from .values import decoder

ENCODING_KEY = b"shardmill:encoding"


def converted(batch: pa.RecordBatch, batch_format: BatchFormat, writable: bool) -> Any:
    """`writable` copies what would be a read-only view of the batch."""
    if batch_format == "arrow":
        return batch
    columns = zip(_unique_names(batch), batch.columns, strict=True)
    if batch_format == "pandas":
        import pandas as pd

        return pd.DataFrame({name: _series(column) for name, column in columns}, copy=writable)
    arrays = {name: to_numpy(column) for name, column in columns}
    if writable:
        arrays = {name: _writable(array) for name, array in arrays.items()}
    if batch_format == "torch":
        return {name: _tensor(array) for name, array in arrays.items()}
    return arrays


def _unique_names(batch: pa.RecordBatch) -> list[str]:
    names: list[str] = batch.schema.names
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


def to_numpy(array: pa.Array) -> Any:
    """Numbers are views, masked where they are null. What numpy has no type for is objects."""
    kind = array.type
    if isinstance(kind, pa.FixedShapeTensorType):
        if array.null_count == 0 and array.storage.flatten().null_count == 0 and len(array):
            return array.to_numpy_ndarray() if kind.permutation else _shaped(array, kind.shape)
        flat, axes = to_numpy(array.storage), kind.permutation or list(range(len(kind.shape)))
        return _objects(
            [row if row is None else row.reshape(kind.shape).transpose(axes) for row in flat]
        )
    if isinstance(kind, pa.BaseExtensionType):
        return to_numpy(array.storage)
    if pa.types.is_dictionary(kind):
        return to_numpy(without_views(array).dictionary_decode())
    if is_number(kind):
        return _masked(array) if array.null_count else array.to_numpy(zero_copy_only=False)
    if holds_numbers(kind) and (is_number(kind.value_type) or _is_dense(array)):
        return _lists(array)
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


def holds_numbers(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.FixedSizeListType) and holds_numbers(kind.value_type):
        return isinstance(kind.value_type, pa.FixedSizeListType)
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    return isinstance(kind, lists) and not pa.types.is_map(kind) and is_number(kind.value_type)


def _is_dense(array: pa.Array) -> bool:
    """Whether no list is null, at any depth."""
    return is_number(array.type) or (array.null_count == 0 and _is_dense(array.flatten()))


def _shaped(array: pa.Array, shape: list[int]) -> Any:
    return to_numpy(array.storage.flatten()).reshape(len(array), *shape)


def _masked(array: pa.Array) -> Any:
    values = pa.Array.from_buffers(
        array.type, len(array), [None, array.buffers()[1]], 0, array.offset
    )
    return np.ma.MaskedArray(to_numpy(values), array.is_null().to_numpy(zero_copy_only=False))


def _lists(array: pa.Array) -> Any:
    if isinstance(array.type, pa.FixedSizeListType):
        if array.null_count:
            return _objects([to_numpy(row.values) if row.is_valid else None for row in array])
        items = to_numpy(array.flatten())
        return items.reshape(len(array), array.type.list_size, *items.shape[1:])
    offsets = array.offsets.to_numpy() if not array.null_count else _masked(array.offsets).data
    first, bounds = int(offsets[0]), (offsets - offsets[0]).tolist()
    items = to_numpy(array.values.slice(first, bounds[-1]))
    rows = _objects([items[start:end] for start, end in zip(bounds, bounds[1:], strict=False)])
    if array.null_count:
        rows[array.is_null().to_numpy(zero_copy_only=False)] = None
    return rows


def _objects(values: list[Any]) -> Any:
    return np.fromiter(values, dtype=object, count=len(values))


def _writable(array: Any) -> Any:
    if array.dtype == object and any(isinstance(row, np.ndarray) for row in array):
        return _objects([None if row is None else row.copy() for row in array])
    return array if array.flags.writeable else array.copy()


def _series(array: pa.Array) -> Any:
    import pandas as pd

    kind = array.type
    if is_number(kind) and array.null_count:
        # numpy's types would turn a null into NaN, and large integers into floats with it.
        return pd.arrays.ArrowExtensionArray(array)
    if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        values = to_numpy(array)
        return pd.Series(_objects(list(values)) if values.ndim > 1 else values, dtype=object)
    return without_views(array).to_pandas()


def _tensor(array: Any) -> Any:
    """A tensor on the array's own memory where it holds plain numbers, and otherwise a list."""
    import torch

    if array.dtype == object:
        return [_tensor(row) if isinstance(row, np.ndarray) else row for row in array]
    if np.ma.isMaskedArray(array):
        return array.tolist()
    if array.dtype.kind not in "biuf":
        return list(array)
    if not array.flags.writeable:
        # torch has no read-only tensors. The batch is the consumer's alone, so it may write.
        interface = array.__array_interface__
        interface["data"] = (interface["data"][0], False)
        array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
    return torch.from_numpy(array)


def rows_of(batch: pa.RecordBatch, unpickle: bool) -> list[dict[str, Any]]:
    """Python values: JSON is parsed, tensors keep their shape, and MDS cells are decoded."""
    columns = [
        _values(field, column, unpickle)
        for field, column in zip(batch.schema, batch.columns, strict=True)
    ]
    names = _unique_names(batch)
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _values(field: pa.Field, array: pa.Array, unpickle: bool) -> list[Any]:
    if isinstance(field.type, pa.FixedShapeTensorType):
        return list(to_numpy(array))
    metadata = field.metadata or {}
    extension = (
        getattr(field.type, "extension_name", None)
        or metadata.get(b"ARROW:extension:name", b"").decode()
    )
    stored = pa.types.is_binary(field.type) or pa.types.is_string(field.type)
    encoding = metadata.get(ENCODING_KEY, b"").decode() if stored else ""
    decode: Callable[[Any], Any] | None = decoder(
        "json" if extension == "arrow.json" else encoding, unpickle=unpickle
    )
    values = _python_list(array)
    return list(map(decode, values)) if decode else values
