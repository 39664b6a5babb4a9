"""Batches and rows in each format."""

import datetime
import decimal
import math
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import shardmill as sm
from tests.support import reference
from tests.support.schemas import random_table
from tests.support.tables import assert_same, parquet_file, write_parts

BIG = 2**53 + 1


def only_batch(table, batch_format):
    (batch,) = sm.from_arrow(table).iter_batches(batch_format=batch_format)
    return batch


@pytest.mark.parametrize("size", [1, 7, 400, 401, 1200, 5000])
def test_batches_have_the_exact_size_across_files(source, corpus, size):
    batches = list(sm.read(source).iter_batches(batch_size=size, batch_format="arrow"))
    assert [len(batch) for batch in batches[:-1]] == [size] * (math.ceil(1200 / size) - 1)
    assert pa.Table.from_batches(batches) == corpus


def test_small_files_share_batches_after_the_first(tmp_path):
    table = pa.table({"id": range(200)})
    batches = list(sm.read(write_parts(table, tmp_path, 100)).iter_batches())
    assert len(batches[0]["id"]) == 2 and len(batches) < 10
    assert np.concatenate([batch["id"] for batch in batches]).tolist() == list(range(200))


def test_no_data_is_read_when_a_dataset_is_built(tmp_path):
    (tmp_path / "a.parquet").write_text("not Parquet")
    dataset = sm.read(tmp_path).select("a").limit(3).map_batches(dict).filter(bool)
    assert "1 parquet file" in repr(dataset) and "map_batches(dict)" in repr(dataset)
    with pytest.raises(ValueError, match="a.parquet"):
        dataset.count()


def test_numbers_are_not_copied():
    values = np.arange(24, dtype=np.int32)
    table = pa.table({"n": values[:4], "rows": pa.FixedSizeListArray.from_arrays(values, 6)})
    batch = only_batch(table, "numpy")
    assert np.shares_memory(batch["n"], values) and np.shares_memory(batch["rows"], values)
    assert batch["rows"].shape == (4, 6)


@pytest.mark.parametrize("batch_format", ["numpy", "torch", "pandas"])
def test_tensors_keep_their_shape(tmp_path, batch_format):
    images = np.arange(5 * 24, dtype=np.uint8).reshape(5, 2, 4, 3)
    table = pa.table({"image": pa.FixedShapeTensorArray.from_numpy_ndarray(images)})
    dataset = sm.read(parquet_file(tmp_path, table))
    batches = dataset.iter_batches(batch_size=2, batch_format=batch_format)
    found = np.stack([np.asarray(image) for batch in batches for image in batch["image"]])
    assert found.dtype == np.uint8 and np.array_equal(found, images)
    assert np.array_equal([row["image"] for row in dataset.iter_rows()], images)


def test_null_nan_and_large_integers_stay_distinct_in_every_format():
    table = pa.table({"i": [BIG, None, 0], "f": [math.nan, None, 0.0], "s": ["", None, "a"]})
    for batch in only_batch(table, "numpy"), only_batch(table, "torch"):
        i, f, s = (value if isinstance(value, list) else value.tolist() for value in batch.values())
        assert (i, f[1:], s) == ([BIG, None, 0], [None, 0.0], ["", None, "a"])
        assert math.isnan(f[0])
    frame = only_batch(table, "pandas")
    assert frame["i"][0] == BIG and frame["i"][1] is pd.NA


def test_ragged_lists_become_a_tensor_for_each_row():
    table = pa.table({"tokens": pa.array([[9], [1, 2], [], None, [3]], pa.list_(pa.int32()))})
    rows = only_batch(table.slice(1), "torch")["tokens"]
    assert [row if row is None else row.tolist() for row in rows] == [[1, 2], [], None, [3]]
    assert rows[0].dtype == torch.int32


def test_writing_to_a_tensor_leaves_the_source_alone(source):
    table = pa.table({"n": [1, 2]})
    only_batch(table, "torch")["n"].add_(1)
    assert table["n"].to_pylist() == [1, 2]
    batch = next(sm.read(source).iter_batches(batch_size=2, batch_format="torch"))
    assert batch["id"].add_(1).tolist() == [1, 2]


def test_rows_of_mds_hold_the_values_that_were_written(out):
    columns = {"meta": "json", "grid": "ndarray", "exact": "str_decimal", "object": "pkl"}
    row = {"meta": {"a": [1, None]}, "grid": np.eye(2), "exact": decimal.Decimal("1.10")}
    reference.write(out, columns, [{**row, "object": {1}}])
    (found,) = sm.read(out).iter_rows(unpickle=True)
    assert np.array_equal(found.pop("grid"), row.pop("grid"))
    assert found == {**row, "object": {1}}


@pytest.mark.parametrize("batch_format", ["numpy", "arrow", "pandas"])
def test_a_function_that_changes_nothing_changes_nothing(batch_format):
    moment = datetime.datetime(2024, 5, 1, 12, tzinfo=datetime.UTC)
    table = pa.table(
        {
            "i": [BIG, None],
            "small": pa.array([1, 2], pa.int8()),
            "f": [math.nan, 0.0],
            "text": pa.array(["", None], pa.large_string()),
            "when": pa.array([moment, None], pa.timestamp("us", "Europe/Paris")),
            "day": [moment.date(), None],
            "exact": pa.array([decimal.Decimal("1.50"), None], pa.decimal128(10, 2)),
            "tokens": pa.array([[1, None], []], pa.list_(pa.int32())),
            "pairs": pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int16())),
            "record": pa.array([{"x": 1}, None], pa.struct({"x": pa.uint8()})),
            "nothing": pa.array([None, None], pa.string()),
        }
    )
    dataset = sm.from_arrow(table).map_batches(lambda batch: batch, batch_format=batch_format)
    assert_same(pa.table(dataset), table)


@pytest.mark.parametrize("seed", range(60))
def test_random_schemas_pass_through_numpy_unchanged(seed):
    def through_numpy(table):
        return pa.table(sm.from_arrow(table).map_batches(lambda batch: batch))

    table = random_table(seed)
    too_fine = [field.name for field in table.schema if "time64[ns]" in str(field.type)]
    for name in too_fine:
        with pytest.raises(sm.ShardmillError, match="nanoseconds"):
            through_numpy(table.select([name]))
    rest = table.drop_columns(too_fine)
    if rest.num_columns:
        assert_same(through_numpy(rest), rest)


def test_several_threads_iterate_one_dataset(source):
    dataset, counts = sm.read(source), []
    threads = [
        threading.Thread(target=lambda: counts.append(sum(1 for _ in dataset.iter_rows())))
        for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert counts == [1200] * 4


@pytest.mark.parametrize(
    "mistake",
    [
        lambda dataset: dataset.iter_batches(batch_size=0),
        lambda dataset: dataset.iter_batches(batch_format="jax"),
        lambda dataset: dataset.limit(-1),
        lambda dataset: dataset.split(0),
        lambda dataset: dataset.select(["id"]),
        lambda dataset: dataset.select("missing").schema,
        lambda dataset: dataset.filter("id >"),
        lambda dataset: dataset.map_batches(3),
    ],
)
def test_mistaken_arguments_are_refused(source, mistake):
    with pytest.raises(sm.ShardmillError):
        mistake(sm.read(source))


def test_narrow_dictionaries_join(tmp_path):
    words = [f"word {number}" for number in range(300)]
    kind = pa.dictionary(pa.int8(), pa.string())
    chunks = [pa.array(words[start : start + 100], kind) for start in (0, 100, 200)]
    table = pa.table({"word": pa.chunked_array(chunks)})
    for dataset in sm.from_arrow(table), sm.read(parquet_file(tmp_path, table, row_group_size=100)):
        (batch,) = dataset.iter_batches(batch_size=300)
        assert batch["word"].tolist() == words
