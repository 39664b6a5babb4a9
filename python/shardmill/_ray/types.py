"""Ray's own column types, as columns that the engine knows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from .._batches.encoders import ColumnEncoder
from .._batches.formats import ENCODING_KEY


def plain_table(table: pa.Table, encodings: Mapping[str, str]) -> pa.Table:
    for at, field in enumerate(table.schema):
        name = getattr(field.type, "extension_name", "")
        if name == "ray.data.arrow_pickled_object":
            encoding, cells = "pkl", table[at].cast(pa.large_binary())
        elif name.startswith("ray.data.") and "tensor" in name or _is_plain_tensor(field.type):
            encoding, cells = _tensor_cells(field, table[at], encodings.get(field.name))
        else:
            continue
        marked = pa.field(field.name, cells.type, metadata={ENCODING_KEY: encoding})
        table = table.set_column(at, marked, cells)
    return table.replace_schema_metadata(None)


def _is_plain_tensor(kind: pa.DataType) -> bool:
    if not isinstance(kind, pa.FixedShapeTensorType):
        return False
    return kind.permutation is None or kind.permutation == sorted(kind.permutation)


def _tensor_cells(field: pa.Field, column: pa.ChunkedArray, chosen: str | None) -> tuple[str, Any]:
    """Stores the shape in each cell, since Ray's blocks may have tensors of different shapes."""
    storage = field.type.storage_type
    lists = storage["data"].type if pa.types.is_struct(storage) else storage
    number = pa.uint8() if lists.value_type == pa.bool_() else lists.value_type
    encoding = chosen or f"ndarray:{number.to_pandas_dtype().__name__}"
    if len(field.type.shape) == 1:
        chunks = (chunk.storage for chunk in column.chunks)
        rows = [chunk.flatten()[0] if lists != storage else chunk for chunk in chunks]
        return encoding, pa.chunked_array(rows, lists).cast(pa.list_(number))
    encode = ColumnEncoder(field.name, encoding)
    cells = (
        None if tensor is None else encode(tensor, row, None)
        for row, tensor in enumerate(_tensors(column, number), 1)
    )
    return encoding, pa.array(cells, pa.large_binary())


def _tensors(column: pa.ChunkedArray, number: pa.DataType) -> Iterator[Any]:
    for chunk in column.chunks:
        for row in chunk.storage:
            if not row.is_valid:
                yield None
            elif isinstance(row, pa.StructScalar):
                yield row["data"].values.cast(number).to_numpy().reshape(row["shape"].as_py())
            else:
                yield row.values.cast(number).to_numpy().reshape(column.type.shape)
