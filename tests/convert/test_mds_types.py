"""Which encoding a column gets, and that its values come back as they were."""

import base64
import datetime as dt
import io
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import shardmill as sm
from tests.support import reference
from tests.support.command import failure
from tests.support.folders import encodings_of, files_of, shards_of
from tests.support.schemas import random_table
from tests.support.tables import assert_same, parquet_file

DIGITS = ["1234567890123456789012345678.9012345678", "-0.0000000001", "1.1000000000"]
TOKENS = [[1, 2], [], [3]]
BIG = 2**53 + 1
PAIR = pa.struct({"score": pa.float64(), "tags": pa.list_(pa.string())})

# A column, its encoding, and what the reference reader gives if that is not the column's values.
DEFAULTS = {
    "int8": (pa.array([-128, 127], pa.int8()), "int8", None),
    "int16": (pa.array([-32768], pa.int16()), "int16", None),
    "uint64": (pa.array([2**64 - 1], pa.uint64()), "uint64", None),
    "float32": (pa.array([0.1], pa.float32()), "float32", None),
    "large string": (pa.array(["", "é"], pa.large_string()), "str", None),
    "dictionary": (pa.array(["a", "b", "a"]).dictionary_encode(), "str", None),
    "fixed binary": (pa.array([b"\0\1"], pa.binary(2)), "bytes", None),
    "bool": (pa.array([True, False]), "uint8", [1, 0]),
    "decimal": (pa.array(map(Decimal, DIGITS), pa.decimal128(38, 10)), "str_decimal", None),
    "date": (pa.array([dt.date(2024, 2, 29)]), "str", ["2024-02-29"]),
    "time": (pa.array([1], pa.time64("ns")), "str", ["00:00:00.000000001"]),
    "timestamp": (pa.array([1], pa.timestamp("ns")), "str", ["1970-01-01T00:00:00.000000001"]),
    "tokens": (pa.array(TOKENS, pa.list_(pa.int32())), "ndarray:int32", None),
    "labels": (pa.array([[1] * 3, [], [2] * 7]), "ndarray:int64", None),
    "vector": (pa.array([[0.5, 2]], pa.list_(pa.float32(), 2)), "ndarray:float32:2", None),
    "tensor": (
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(6, dtype=np.uint8).reshape(1, 2, 3)),
        "ndarray:uint8:2,3",
        [[[0, 1, 2], [3, 4, 5]]],
    ),
    "map": (pa.array([[("a", BIG)]], pa.map_(pa.string(), pa.int64())), "json", [{"a": BIG}]),
    "struct": (pa.array([{"score": 0.1, "tags": ["x", ""]}], PAIR), "json", None),
    "ragged": (pa.array([[[1], [], [2, 3]]], pa.list_(pa.list_(pa.int32()))), "json", None),
    "nested binary": (pa.array([[b"\xff\0"]]), "json", [[base64.b64encode(b"\xff\0").decode()]]),
}


@pytest.mark.parametrize("case", DEFAULTS)
def test_default_encoding_keeps_the_values(out, tmp_path, case):
    column, encoding, seen = DEFAULTS[case]
    table = pa.table({"x": column})
    sm.read_parquet(parquet_file(tmp_path, table)).write_mds(out)
    assert encodings_of(out) == {"x": encoding}
    found = [row["x"] for row in reference.plain(reference.read(out))]
    assert repr(found) == repr(seen or column.to_pylist())
    assert_same(sm.read_mds(out), table)


@pytest.mark.filterwarnings("ignore:.*null")
@pytest.mark.parametrize("first_seed", range(0, 300, 50))
def test_random_tables_come_back_unchanged(tmp_path, first_seed):
    for seed in range(first_seed, first_seed + 50):
        print("seed", seed)
        table, out = random_table(seed), tmp_path / str(seed)
        sm.from_arrow(table).write_mds(out, shard_size=4000, compression=[None, "zstd"][seed % 2])
        assert_same(sm.read_mds(out), table)
        if seed % 10 == 0:
            assert len(reference.read(out)) == len(table)


def test_nullability_of_list_elements_does_not_change_the_shards(tmp_path):
    found = []
    for nullable in (True, False):
        column = pa.array(TOKENS, pa.list_(pa.field("item", pa.int32(), nullable)))
        sm.read_parquet(parquet_file(tmp_path, {"x": column})).write_mds(tmp_path / str(nullable))
        found.append(shards_of(files_of(tmp_path / str(nullable))))
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("values", "encoding"),
    [
        ([1, 2, 300], "uint8"),
        ([1, 2, -1], "uint64"),
        ([1.0, 2.0, 1.5], "int32"),
        ([1, 2, BIG], "float64"),
        ([[1], [], [2, 70_000]], "ndarray:uint16"),
        ([[1, 2], [3, 4], [5]], "ndarray:int64:2"),
    ],
)
def test_cast_that_would_change_a_value_names_file_row_and_column(out, tmp_path, values, encoding):
    file = parquet_file(tmp_path, {"label": values}, row_group_size=2)
    message = failure("convert", file, "-o", out, "--encoding", f"label={encoding}")
    assert "data.parquet" in message and "row 3" in message and '"label"' in message
    assert not (out / "index.json").exists()


def test_cast_that_keeps_the_values_is_made(out, tmp_path):
    file = parquet_file(tmp_path, {"label": [0.0, 255.0], "tokens": [[1], [65_535]]})
    sm.read_parquet(file).write_mds(out, encodings={"label": "uint8", "tokens": "ndarray:uint16"})
    last = reference.read(out)[1]
    assert repr(last["label"]) == repr(np.uint8(255))
    assert repr(last["tokens"]) == repr(np.array([65_535], np.uint16))


@pytest.mark.parametrize(
    ("encodings", "named"), [({"x": "int7"}, "int7"), ({"y": "str"}, "y"), ({"x": "pil"}, "pil")]
)
def test_impossible_encoding_is_refused_before_anything_is_written(out, tmp_path, encodings, named):
    with pytest.raises(ValueError, match=named):
        sm.read_parquet(parquet_file(tmp_path, {"x": [1]})).write_mds(out, encodings=encodings)
    assert not out.exists()


def image_bytes(mode, file_format):
    file = io.BytesIO()
    Image.effect_noise((8, 8), 50).convert(mode).save(file, file_format)
    return file.getvalue()


def test_image_files_are_stored_unchanged(out, tmp_path):
    jpeg, png = image_bytes("RGB", "JPEG"), image_bytes("P", "PNG")
    table = pa.table({"photo": [jpeg], "mask": [png], "media": [{"bytes": png, "path": "a.png"}]})
    encodings = {"photo": "jpeg", "mask": "png"}
    sm.read_parquet(parquet_file(tmp_path, table)).write_mds(out, encodings=encodings)
    (row,) = reference.read(out)
    assert (row["photo"].format, row["mask"].mode) == ("JPEG", "P")
    assert (row["media"], row["media.path"]) == (png, "a.png")
    assert_same(sm.read_mds(out), table)


def test_bytes_that_are_no_image_file_are_refused_as_one(out):
    files = [image_bytes("RGB", kind) for kind in ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")]
    with pytest.raises(ValueError, match="row 7.*not an image file"):
        sm.from_arrow(pa.table({"x": [*files, b"<html>"]})).write_mds(out, encodings={"x": "jpeg"})


def test_dataset_without_rows_is_refused(out, tmp_path):
    file = parquet_file(tmp_path, {"x": pa.array([], pa.int64())})
    assert "no rows" in failure("convert", file, "-o", out)
    assert files_of(out) == {}
