"""The form that a column of numbers takes in `iter_batches`, and in a loader's batches."""

import itertools
from typing import Any

import numpy as np
import pyarrow as pa
import pytest

import shardmill as sm

LIST, PAIR = pa.list_(pa.int32()), pa.list_(pa.int32(), 2)
GRID = pa.fixed_shape_tensor(pa.int32(), [2, 1])


def grids(rows: list[Any]) -> pa.Array:
    return pa.ExtensionArray.from_storage(GRID, pa.array(rows, PAIR))


def form(values: Any) -> Any:
    """An array of numbers as its shape and whether it is masked, inside any lists and objects."""
    if isinstance(values, np.ndarray) and values.dtype != object:
        return ("masked", values.shape) if np.ma.isMaskedArray(values) else values.shape
    return [form(row) for row in values] if isinstance(values, list | np.ndarray) else values


def iterated(column: pa.Array, batch_format: str = "numpy") -> Any:
    return next(sm.from_arrow(pa.table({"x": column})).iter_batches(batch_format=batch_format))["x"]


def loaded(column: pa.Array, batch_format: str = "numpy") -> Any:
    dataset = sm.from_arrow(pa.table({"x": column}))
    return next(iter(dataset.loader(shuffle=False, batch_format=batch_format)))["x"]


FORMS = {
    "numbers": (pa.array([1, 2]), (2,), (2,)),
    "null numbers": (pa.array([1, None]), ("masked", (2,)), [1, None]),
    "dictionary": (pa.array([7, 7]).dictionary_encode(), (2,), (2,)),
    "pairs": (pa.array([[1, 2], [3, 4]], PAIR), (2, 2), (2, 2)),
    "a null pair": (pa.array([[1, 2], None], PAIR), [(2,), None], [(2,), None]),
    "a null in a pair": (pa.array([[1, None]], PAIR), ("masked", (1, 2)), [[1, None]]),
    "equal lists": (pa.array([[1, 2], [3, 4]], LIST), [(2,), (2,)], (2, 2)),
    "ragged lists": (pa.array([[1], None, []], LIST), [(1,), None, (0,)], [(1,), None, (0,)]),
    "nested lists": (pa.array([[[1], [2]]], pa.list_(LIST)), [[[1], [2]]], (1, 2, 1)),
    "tensors": (grids([[1, 2]]), (1, 2, 1), (1, 2, 1)),
    "a null tensor": (grids([[1, 2], None]), [(2, 1), None], [(2, 1), None]),
    "a null in a tensor": (grids([[1, None]]), [("masked", (2, 1))], [("masked", (2, 1))]),
}


@pytest.mark.parametrize(("column", "by_type", "by_values"), FORMS.values(), ids=list(FORMS))
def test_iter_batches_goes_by_the_type_and_a_loader_by_the_values(
    column: pa.Array, by_type: Any, by_values: Any
) -> None:
    assert form(iterated(column)) == by_type
    assert form(loaded(column)) == by_values


@pytest.mark.parametrize("get", [iterated, loaded])
@pytest.mark.parametrize("batch_format", ["numpy", "torch"])
def test_a_slice_of_ragged_rows_keeps_its_values(get: Any, batch_format: str) -> None:
    column = pa.array([[True], [False, True], None, [], [True]]).slice(1)
    rows = [row if row is None else row.tolist() for row in get(column, batch_format)]
    assert rows == column.to_pylist()


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
def test_permuted_tensors_have_their_axes_in_the_declared_order(axes: tuple[int, ...]) -> None:
    stored = np.arange(48, dtype=np.int16).reshape(2, 2, 3, 4)
    kind = pa.fixed_shape_tensor(pa.int16(), [2, 3, 4], permutation=axes)
    storage = pa.FixedSizeListArray.from_arrays(stored.reshape(-1), 24)
    column = pa.ExtensionArray.from_storage(kind, storage)
    meant = [row.transpose(axes) for row in stored]
    assert np.array_equal(iterated(column), meant) and np.array_equal(loaded(column), meant)


@pytest.mark.parametrize("start", [0, 3, 8])
def test_every_pattern_of_booleans_and_nulls_is_unpacked(start: int) -> None:
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)).astype(bool)
    column = pa.array(bits, mask=np.roll(bits, 16))[start:-1]
    values = iterated(column)
    assert np.array_equal(values.data.view(np.uint8), bits[start:-1])
    assert values.tolist() == column.to_pylist()


def test_only_views_of_the_source_are_read_only() -> None:
    assert not iterated(pa.array([1, 2])).flags.writeable
    assert not iterated(pa.array([[1], [2, 3]]))[1].flags.writeable
    assert iterated(pa.array([True])).flags.writeable
    assert loaded(pa.array([1, 2])).flags.writeable
