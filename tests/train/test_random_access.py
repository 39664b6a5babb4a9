"""`len(ds)`, `ds[i]`, `take`, `head --skip` and `rows_at`."""

import datetime as dt
import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import shardmill as sm
from tests.support.command import run
from tests.support.folders import files_of
from tests.support.servers import WebMock
from tests.support.training import as_jsonl, as_mds, as_parquet, flat, ids, loader_of, numbered

ROWS = 500


def as_zstd_mds(table, folder):
    return as_mds(table, folder, compression="zstd")


def as_indexed(table, folder):
    return as_jsonl(table, folder).indexed()


STORES = pytest.mark.parametrize("store", [as_mds, as_zstd_mds, as_parquet, as_indexed])


@STORES
def test_rows_are_found_by_their_numbers(tmp_path, store):
    whole = store(numbered(ROWS), tmp_path / "data")
    for dataset in (whole, whole.skip(77).limit(300).select("text"), whole.split(3)[1]):
        rows = list(dataset.iter_rows())
        assert [dataset[number] for number in range(len(dataset))] == rows
        assert dataset[np.int64(-2)] == rows[-2]
        taken = dataset.take(np.array([99, 2, 99, -1]))
        assert taken.schema == dataset.schema
        assert taken.to_pylist() == [rows[99], rows[2], rows[99], rows[-1]]
        assert dataset.take([]).num_rows == 0


@pytest.mark.parametrize("store", [as_mds, as_parquet])
def test_every_type_comes_as_iter_rows_gives_it(tmp_path, store):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12.0).reshape(3, 2, 2))
    columns = {
        "flag": [True, None, False],
        "small": pa.array([1, 2, 255], pa.uint8()),
        "single": pa.array([0.1, None, 2.5], pa.float32()),
        "blob": [b"\0", b"", b"c"],
        "tokens": pa.array([[1, 70_000], [], [-3]], pa.list_(pa.int32())),
        "nested": [[["a"], None], [], [[]]],
        "struct": [{"a": 1}, None, {"a": None}],
        "price": [Decimal("1.10")] * 3,
        "at": [dt.datetime(2024, 2, 29)] * 3,
        "kind": pa.array(["a", "b", "a"]).dictionary_encode(),
        "tensor": tensors,
    }
    dataset = store(pa.table(columns), tmp_path / "data")
    assert repr([dataset[number] for number in range(3)]) == repr(list(dataset.iter_rows()))
    assert dataset.take([2, 0]).schema == dataset.schema


def test_cells_of_mds_and_nested_json_are_decoded(tmp_path):
    columns = {"array": "ndarray", "value": "json", "number": "str_int"}
    with sm.MDSWriter(out=tmp_path / "mds", columns=columns) as writer:
        writer.write({"array": np.eye(2), "value": {"a": [1]}, "number": 10**30})
    (tmp_path / "a.jsonl").write_text('{"m": {"a": 1}}\n{"m": {"b": 2.5}}\n')
    for dataset in (sm.read(tmp_path / "mds"), sm.read(tmp_path / "a.jsonl").indexed()):
        assert repr(list(dataset)) == repr(list(dataset.iter_rows()))


def test_a_wrong_number_and_unknown_counts_are_refused_in_pythons_way(tmp_path):
    dataset, lines = as_mds(numbered(3), tmp_path / "a"), as_jsonl(numbered(3), tmp_path / "b")
    for use in (lambda: dataset[3], lambda: dataset[-4], lambda: dataset.take([0, 2**70])):
        with pytest.raises(IndexError, match="no row .* of 3"):
            use()
    for use in (lambda: dataset["id"], lambda: dataset[:2], lambda: dataset.take([True])):
        with pytest.raises(TypeError, match="not a row's number"):
            use()
    with pytest.raises(ValueError, match=r"limit\(n\)"):
        dataset.take(2)
    for use in (lambda: len(lines), lambda: lines[0], lambda: lines.take([0])):
        with pytest.raises(TypeError, match=r"indexed\(\)"):
            use()
    assert lines and dataset.limit(0) and len(dataset.limit(0)) == 0


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_it_serves_as_a_map_style_dataset(tmp_path, start):
    from torch.utils.data import DataLoader

    dataset = as_indexed(numbered(ROWS), tmp_path / "data")
    assert dataset[0]["id"] == 0
    batches = DataLoader(dataset, 50, shuffle=True, num_workers=2, multiprocessing_context=start)
    assert sorted(flat(ids(batches))) == list(range(ROWS))


def test_one_row_of_a_remote_shard_costs_only_its_own_bytes(s3, out):
    as_mds(numbered(ROWS), out, shard_size="1MiB")
    url = s3.upload(out, "data")
    assert sm.read(url)[321]["id"] == 321
    assert json.loads(run("head", url, "--skip", 400, "-n", 1, "--json").stdout)["id"] == 400
    assert s3.bytes_sent(".mds") < 200


def test_a_shard_that_is_replaced_gives_no_foreign_row(tmp_path):
    dataset = as_mds(numbered(ROWS), tmp_path / "a")
    as_mds(numbered(ROWS, 1000), tmp_path / "b")
    assert dataset[0]["id"] == 0
    for file in (tmp_path / "b").iterdir():
        (tmp_path / "a" / file.name).write_bytes(file.read_bytes())
    for number in (1, ROWS - 1):
        with pytest.raises(sm.ShardmillError, match=r"shard\.\d+\.mds"):
            dataset[number]


@STORES
@pytest.mark.parametrize("shuffle", [True, False])
def test_rows_at_tells_any_steps_rows(tmp_path, store, shuffle):
    dataset = store(numbered(ROWS), tmp_path / "data").skip(10)
    loader = loader_of(
        dataset, batch_size=7, rank=2, world_size=3, shuffle=shuffle, drop_last=False
    )
    told = [[loader.rows_at(step, epoch) for step in range(len(loader))] for epoch in (None, 1)]
    assert [[dataset.take(rows)["id"].to_pylist() for rows in epoch] for epoch in told] == [
        ids(loader),
        ids(loader),
    ]
    with pytest.raises(ValueError, match="no step 24 in an epoch of 24"):
        loader.rows_at(24)


def test_a_web_server_without_ranges_sends_a_shard_once(out, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDMILL_CACHE_DIR", str(tmp_path / "cache"))
    as_mds(numbered(ROWS), out, shard_size="1MiB")
    with WebMock(files_of(out), ranges=False) as server:
        dataset = sm.read_mds(server.url())
        assert dataset[0]["id"] == 0
        server.files.clear()
        assert [row["id"] for row in dataset] == list(range(ROWS))
