"""What the user's code returns, as Arrow batches."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Generator, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from .._errors import InvalidError
from .formats import ENCODING_KEY, is_number
from .images import encoded_images

_REFUSALS = (pa.ArrowException, TypeError, ValueError, OverflowError)
_ONE_ROW = ', so that one row is {"name": [value]}'


def batches_of(
    result: Any, given: pa.Schema | None = None
) -> Generator[pa.RecordBatch, None, None]:
    """One batch, any number of them, or None. `given` is the schema that the code was given."""
    if result is None:
        return
    if isinstance(result, pa.RecordBatch):
        yield result
    elif isinstance(result, Mapping) or _is_a("pandas", "DataFrame", result):
        yield _batch(result, given)
    elif isinstance(result, pa.Table):
        yield from result.to_batches() or [empty_batch(result.schema)]
    elif hasattr(result, "__arrow_c_stream__"):
        yield from pa.RecordBatchReader.from_stream(result)
    elif isinstance(result, Iterable) and not isinstance(result, str | bytes | np.ndarray):
        try:
            for item in result:
                yield from batches_of(item, given)
        finally:
            if isinstance(result, Generator):
                result.close()
    else:
        raise InvalidError(
            f"a {type(result).__name__} is not a batch; give a dict of arrays, a pyarrow table or "
            "batch, or a pandas DataFrame"
        )


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)


def _is_a(module: str, name: str, value: object) -> bool:
    """`isinstance` without an import: a module that is not loaded has no instances."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _batch(columns: Any, given: pa.Schema | None) -> pa.RecordBatch:
    if not isinstance(columns, Mapping):
        # A named index holds data, such as the keys of a groupby.
        keys = [name for name in columns.index.names if name and name not in columns]
        columns = columns.reset_index(keys) if keys else columns
    fields, arrays = [], []
    metadata: Any
    for name, values in columns.items():
        before = given.field(name) if given is not None and name in given.names else None
        if images := encoded_images(f'column "{name}"', values):
            array, metadata = pa.array(images[0], pa.binary()), {ENCODING_KEY: images[1]}
        else:
            array = array_of(f'column "{name}"', values, before)
            metadata = before.metadata if before and before.type == array.type else None
        fields.append(pa.field(str(name), array.type, metadata=metadata))
        arrays.append(array)
    if len({len(array) for array in arrays}) > 1:
        lengths = ", ".join(
            f"{field.name}: {len(array)}" for field, array in zip(fields, arrays, strict=True)
        )
        raise InvalidError(
            f"the columns of a batch differ in length ({lengths}); give each a value for every "
            f"row{_ONE_ROW}"
        )
    return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields))


def array_of(place: str, values: Any, before: pa.Field | None = None) -> pa.Array:
    """`before` is the column of this name that the code was given."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    if (
        isinstance(values, str | bytes | Mapping)
        or not isinstance(values, Iterable)
        or getattr(values, "ndim", 1) == 0
    ):
        raise InvalidError(
            f"{place} is a single {type(values).__name__}; give a list or an array with a value "
            f"for every row{_ONE_ROW}"
        )
    if before is not None and (same := _as_before(values, before.type)) is not None:
        return same
    try:
        array = _inferred(values)
    except _REFUSALS as error:
        raise InvalidError(
            f"{place}: its values have no Arrow type ({error}); convert them to one kind"
        ) from error
    if pa.types.is_timestamp(array.type) and _is_a("pandas", "Series", values):
        # A pandas column keeps its time zone, so the user removed a missing one on purpose.
        return array
    return array if before is None else _restored(array, before.type)


def _as_before(values: Any, before: pa.DataType) -> pa.Array | None:
    """Python objects in the column's earlier type, if that type holds them exactly."""
    if not (pa.types.is_nested(before) or pa.types.is_time(before) or pa.types.is_decimal(before)):
        return None
    if getattr(values, "dtype", np.dtype(object)) != np.dtype(object):
        return None
    if any(hasattr(value, "dtype") for value in values):
        return None
    try:
        array = pa.array(list(values), before)
    except _REFUSALS:
        return None
    # pyarrow silently drops unknown keys and rounds. `repr` finds that, and equates NaN with NaN.
    return array if repr(array.to_pylist()) == repr(list(values)) else None


def _inferred(values: Any) -> pa.Array:
    if _is_a("pandas", "Series", values):
        if not isinstance(values.dtype, np.dtype):
            return array_of("", pa.array(values))
        # As numpy, so that NaN stays NaN and does not become a null.
        if values.dtype == object and any(isinstance(value, str | bytes) for value in values):
            return pa.array(values, from_pandas=True)
        values = values.to_numpy()
    values = _plain(values)
    if not isinstance(values, np.ndarray) or values.dtype == object:
        values = [_plain(value) for value in values]
        if not any(
            isinstance(value, np.ndarray) and (value.ndim > 1 or np.ma.is_masked(value))
            for value in values
        ):
            return _python_values(values)
        if len({getattr(value, "shape", None) for value in values}) > 1 or values[0].ndim == 1:
            return _ragged(values)
        values = (np.ma.stack if any(map(np.ma.is_masked, values)) else np.stack)(values)
    if values.dtype.kind in "SU" and values.ndim == 1:
        # pyarrow would cut each value at its first NUL.
        return pa.array(values.tolist(), pa.binary() if values.dtype.kind == "S" else pa.string())
    if values.ndim == 1:
        return pa.array(values)
    size = math.prod(values.shape[1:])
    rows = pa.FixedSizeListArray.from_arrays(_inferred(values.reshape(-1)), size)
    if values.ndim == 2:
        return rows
    return pa.ExtensionArray.from_storage(
        pa.fixed_shape_tensor(rows.type.value_type, values.shape[1:]), rows
    )


@functools.lru_cache(64)
def _is_narrow_float(dtype: Any) -> bool:
    return "bfloat16" in str(dtype) or "float8" in str(dtype)


def _plain(value: Any) -> Any:
    """Neither numpy nor Arrow has bfloat16 or the 8-bit floats. float32 holds them exactly."""
    if not hasattr(value, "dtype"):
        return value
    is_narrow = _is_narrow_float(value.dtype)
    if _is_a("torch", "Tensor", value):
        value = value.detach().cpu()
        return (value.float() if is_narrow else value).numpy()
    return np.asarray(value, np.float32) if is_narrow else value


def _python_values(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except OverflowError:
        return pa.array(values, pa.uint64())


def _ragged(values: list[Any]) -> pa.Array:
    """Arrays of unlike shapes become nested lists."""
    arrays = [value for value in values if value is not None]
    kind = pa.from_numpy_dtype(np.result_type(*{array.dtype for array in arrays}))
    for _ in range(arrays[0].ndim):
        kind = pa.list_(kind)
    return pa.array([None if value is None else value.tolist() for value in values], kind)


def _restored(array: pa.Array, before: pa.DataType) -> pa.Array:
    """Gives a column back what numpy could not carry: a zone, a kind of list, an extension."""
    plain = before.storage_type if isinstance(before, pa.BaseExtensionType) else before
    # An ordered dictionary is not rebuilt, since its values would get another order.
    plain = plain.value_type if pa.types.is_dictionary(plain) and not plain.ordered else plain
    if array.type == pa.null():
        return pa.nulls(len(array), before)
    if isinstance(array.type, pa.FixedShapeTensorType) and _holds_numbers(before):
        nested = array.storage.flatten()
        for size in reversed(array.type.shape):
            nested = pa.FixedSizeListArray.from_arrays(nested, size)
        return nested if nested.type == before else array
    if array.type == before or not (array.type == plain or _alike(array.type, plain)):
        return array
    try:
        return array.cast(plain).cast(before)
    except pa.ArrowException:
        return array


def _holds_numbers(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.FixedSizeListType) and _holds_numbers(kind.value_type):
        return isinstance(kind.value_type, pa.FixedSizeListType)
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    return isinstance(kind, lists) and not pa.types.is_map(kind) and is_number(kind.value_type)


def _alike(kind: pa.DataType, before: pa.DataType) -> bool:
    types = pa.types
    if types.is_timestamp(kind) and types.is_timestamp(before):
        return kind.tz is None and kind.unit == before.unit
    if _holds_numbers(before) and _holds_numbers(kind):
        return bool(kind.value_type == before.value_type)
    families = (
        (types.is_string, types.is_large_string, types.is_string_view),
        (types.is_binary, types.is_large_binary, types.is_binary_view, types.is_fixed_size_binary),
        (types.is_date,),
    )
    return any(
        any(test(kind) for test in family) and any(test(before) for test in family)
        for family in families
    )
