"""What a loader's batches hold, and what a transform does to them."""

import datetime as dt
import itertools
import json
import pickle
import subprocess
import sys
import threading
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import shardmill as sm
from shardmill._train import prefetch
from tests.support import reference
from tests.support.training import (
    as_jsonl,
    as_mds,
    as_parquet,
    ids,
    loader_of,
    numbered,
    state_after,
)

NUMBERS = [f"{kind}{bits}" for kind in ("uint", "int", "float") for bits in (8, 16, 32, 64)]
NUMBERS.remove("float8")


def sample(n):
    """A value for every encoding of mosaicml-streaming."""
    image = Image.new("RGB", (3 + n, 2), (n, 2 * n, 3))
    return {
        "int": n,
        **{name: np.dtype(name).type(n + 1) for name in NUMBERS},
        "bytes": bytes([n] * n),
        "str": "é" * n,
        "str_int": 10**30 + n,
        "str_float": n / 7,
        "str_decimal": Decimal(n) / 8,
        "json": [{"a": [n, 0.1, None], "b": "🙂"}, None, 10**30, "text", float("inf")][n % 5],
        "pkl": {n, "set"},
        "ndarray": np.ones((n + 1, 2), NUMBERS[n]),
        "ndarray:int16": np.full((2,) * (n % 3 + 1), n, np.int16),
        "ndarray:uint8": np.arange(6, dtype=np.uint8).reshape(2, 3) + n,
        "ndarray:float32:2,3": np.full((2, 3), n, np.float32),
        **dict.fromkeys(["pil", "jpeg", "png"], image),
        **dict.fromkeys(["list[pil]", "list[jpeg]", "list[png]"], [image, image]),
        "jpeg_array": [jpeg_bytes(image)] * 2,
    }


def jpeg_bytes(image):
    from streaming.base.format.mds.encodings import mds_encode

    return bytearray(mds_encode("jpeg", image))


def comparable(value):
    if isinstance(value, Image.Image):
        return value.mode, value.size, value.tobytes()
    if isinstance(value, np.ndarray):
        return value.dtype, value.tolist()
    return list(map(comparable, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_every_encoding_reads_as_in_mosaicml_streaming(out, compression):
    columns = {name: name for name in sample(0)}
    reference.write(out, columns, map(sample, range(9)), compression=compression, size_limit=12_000)
    expected = reference.read(out, allow_unsafe_types=True)
    (batch,) = loader_of(sm.read(out), batch_size=9, unpickle=True)
    for at, n in enumerate(batch["int"]):
        for name in columns:
            assert comparable(batch[name][at]) == comparable(expected[n][name]), name
    assert [batch[name].dtype for name in NUMBERS] == NUMBERS
    assert batch["ndarray:uint8"].shape == batch["ndarray:float32:2,3"].shape == (9, 2, 3)

    (batch,) = loader_of(sm.read(out).select("pkl"), shuffle=False)
    assert list(batch) == ["pkl"]
    assert pickle.loads(batch["pkl"][3]) == {3, "set"}


@pytest.mark.parametrize("converted", [False, True])
def test_numbers_become_tensors_and_the_rest_python_values(tmp_path, converted):
    import torch

    tensors = {
        "flag": pa.array([True, False, True]),
        "half": pa.array(np.array([1, 2, 3], np.float16)),
        "even": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int32())),
        "grid": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12.0).reshape(3, 2, 2)),
    }
    values = {
        "text": pa.array(["a", "b", "a"]).dictionary_encode(),
        "gaps": pa.array([2**60 + 1, None, 3]),
        "words": pa.array([["a"], [], ["b", "c"]]),
        "record": pa.array([{"x": 1}, {"x": None}, {"x": 3}]),
        "day": pa.array([dt.date(2020, 1, day) for day in (1, 2, 3)]),
    }
    table = pa.table({**tensors, **values, "ragged": [[1], [], [2, 3]]})
    dataset = as_parquet(table, tmp_path / "parquet")
    if converted:
        dataset.write_mds(tmp_path / "mds", encodings={"gaps": "json"})
        dataset = sm.read(tmp_path / "mds")
    (batch,) = dataset.loader(shuffle=False)

    assert list(batch) == table.column_names
    types = [torch.bool, torch.float16, torch.int32, torch.float64]
    assert [batch[name].dtype for name in tensors] == types
    for name, array in tensors.items():
        assert (
            batch[name].reshape(3, -1).tolist() == np.reshape(array.to_pylist(), (3, -1)).tolist()
        )
    assert batch["grid"].shape == (3, 2, 2)
    assert [row.tolist() for row in batch["ragged"]] == [[1], [], [2, 3]]
    assert {name: batch[name] for name in values} == table.select(list(values)).to_pydict()


@pytest.mark.parametrize("write", [as_mds, as_parquet, lambda table, _: sm.from_arrow(table)])
def test_writing_to_a_batch_changes_no_other(write, tmp_path):
    table = pa.table({"id": range(40), "pair": [[n, n] for n in range(40)]})
    loader = loader_of(write(table, tmp_path / "data"), batch_size=4, shuffle=False)
    for _ in range(2):
        for step, batch in enumerate(loader):
            assert batch["id"][0] == batch["pair"][0, 0] == 4 * step
            batch["id"][:] = batch["pair"][:] = -1


def test_a_time_of_day_is_not_rounded(tmp_path):
    dataset = as_parquet(pa.table({"at": pa.array([1001], pa.time64("ns"))}), tmp_path / "a", 1)
    for rows in (loader_of(dataset, shuffle=False), dataset.iter_rows(), dataset.iter_batches()):
        with pytest.raises(sm.ShardmillError, match="nanoseconds"):
            list(rows)
    as_text = sm.read(tmp_path / "a", schema={"at": "string"})
    assert list(loader_of(as_text, shuffle=False)) == [{"at": ["00:00:00.000001001"]}]


def test_a_time_of_day_inside_a_list_of_structs_is_not_rounded():
    kind = pa.list_(pa.struct({"at": pa.time64("ns")}))
    whole, finer = (pa.table({"a": pa.array([[{"at": at}]], kind)}) for at in (1000, 1001))
    assert next(sm.from_arrow(whole).iter_rows())["a"][0]["at"].microsecond == 1
    with pytest.raises(sm.ShardmillError, match="nanoseconds"):
        next(sm.from_arrow(finer).iter_rows())


def test_tensors_keep_their_axes_beside_a_null_and_when_permuted(tmp_path):
    grids = np.arange(18).reshape(3, 2, 3)
    plain = pa.FixedShapeTensorArray.from_numpy_ndarray(grids)
    turned = pa.FixedShapeTensorArray.from_numpy_ndarray(grids.transpose(0, 2, 1))
    gap = pa.array([0, None, 2])
    table = pa.table({"plain": plain.take(gap), "turned": turned, "both": turned.take(gap)})
    (batch,) = loader_of(sm.from_arrow(table), shuffle=False)
    assert batch["plain"][1] is batch["both"][1] is None
    assert batch["plain"][2].tolist() == grids[2].tolist()
    assert batch["turned"][2].tolist() == batch["both"][2].tolist() == grids[2].T.tolist()


@pytest.mark.parametrize("write", [as_parquet, as_jsonl])
def test_folders_and_files_become_columns(write, tmp_path):
    for year in (0, 1):
        write(numbered(60, 60 * year), tmp_path / "data" / f"year={year}", 1)
    dataset = sm.read(tmp_path / "data", file_column="file")
    (batch,) = loader_of(dataset, batch_size=120)
    assert batch["year"].tolist() == (batch["id"] // 60).tolist()
    assert batch["file"] == [dataset.input_files()[year] for year in batch["year"]]
    (batch,) = loader_of(dataset.select("year"), batch_size=120)
    assert sorted(batch["year"]) == [0] * 60 + [1] * 60


@pytest.mark.parametrize("own", [False, True])
def test_shards_are_named_in_the_file_column(out, own):
    if own:
        as_mds(numbered(120), out)
    else:
        with sm.MDSWriter(out=str(out), columns={"id": "int"}, size_limit=600) as writer:
            for number in range(120):
                writer.write({"id": number})
    dataset = sm.read(out, file_column="file")
    files = [row["file"] for row in dataset.iter_rows()]
    assert len(set(files)) > 1
    for chosen in (dataset, dataset.select("file", "id")):
        (batch,) = loader_of(chosen, batch_size=120)
        assert list(batch) == chosen.schema.names
        assert batch["file"] == [files[number] for number in batch["id"]]
    (batch,) = loader_of(dataset.select("file"), batch_size=120, shuffle=False)
    assert batch == {"file": files}
    with pytest.raises(ValueError, match="another name"):
        loader_of(sm.read(out, file_column="id"))


def test_datasets_of_different_encodings_share_batches(tmp_path):
    as_mds(numbered(50), tmp_path / "a", encodings={"id": "int32"})
    as_mds(numbered(50, 50), tmp_path / "b")
    (batch,) = loader_of(sm.read_mds([tmp_path / "a", tmp_path / "b"]), batch_size=100)
    assert batch["text"] == [f"row {number:060}" for number in batch["id"]]
    assert sorted(batch["id"]) == list(range(100))


def test_a_column_that_only_some_shards_have_is_not_dropped_silently(tmp_path):
    as_mds(numbered(5).select(["id"]), tmp_path / "a")
    as_mds(numbered(5), tmp_path / "b")
    both = sm.read_mds([tmp_path / "a", tmp_path / "b"])
    with pytest.raises(ValueError, match='column "text"'):
        loader_of(both)
    assert ids(loader_of(both.select("id"), shuffle=False)) == [[*range(5), *range(5)]]


def test_a_transform_runs_ahead_in_the_background_and_the_state_does_not(out):
    calls, ahead = [], threading.Event()

    def transform(batch):
        calls.append(threading.current_thread())
        if len(calls) == 4:
            ahead.set()
        return {"id": -batch["id"]}

    dataset = as_mds(numbered(500), out)
    loader = loader_of(dataset, transform=transform)
    batches = iter(loader)
    first = next(batches)
    assert ahead.wait(60)
    assert loader.state_dict() == state_after(loader_of(dataset), 1)[1]
    assert ids([first, *batches]) == (-np.array(ids(loader_of(dataset)))).tolist()
    assert threading.current_thread() not in calls
    assert not any(thread.is_alive() for thread in calls)


def test_a_transforms_error_comes_in_its_turn(out):
    def transform(batch):
        return 1 // (64 - int(batch["id"][0]))

    loader = loader_of(as_mds(numbered(500), out), shuffle=False, transform=transform)
    with pytest.raises(ZeroDivisionError):
        list(loader)
    assert loader.state_dict()["rows"] == 64


def test_a_trainer_that_waits_for_data_is_told_once(out, monkeypatch):
    monkeypatch.setattr(prefetch, "monotonic", itertools.count(step=5).__next__)
    with pytest.warns(sm.ShardmillWarning, match="waited for data for 35 of 70 seconds") as told:
        list(loader_of(as_mds(numbered(500), out)))
    assert len(told) == 1


def test_numpy_batches_need_no_torch_and_an_open_loader_lets_python_exit(out):
    as_mds(numbered(5000), out)
    script = f"""
import json, sys, shardmill as sm
loader = sm.read({json.dumps(str(out))}).loader(batch_format="numpy", transform=dict)
batches = iter(loader)
print(len(next(batches)["id"]), "torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "32 False\n", "")
