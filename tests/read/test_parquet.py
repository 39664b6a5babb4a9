"""Parquet files read as pyarrow reads them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill as sm
from tests.support.command import failure, run
from tests.support.folders import files_of
from tests.support.paths import OUTSIDE_FILES
from tests.support.tables import assert_same, assert_same_values, documents, parquet_file


def ids(dataset):
    return pa.table(dataset)["id"].to_pylist()


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "brotli", "lz4", "zstd"])
def test_every_codec_and_page_version(corpus, tmp_path, codec, version):
    options = {"compression": codec, "data_page_version": version, "write_page_checksum": True}
    file = parquet_file(tmp_path, corpus, data_page_size=4000, row_group_size=500, **options)
    assert_same(sm.read_parquet(file), corpus)


@pytest.mark.parametrize(
    ("encoding", "kind"),
    [
        ("PLAIN", pa.string()),
        ("RLE", pa.bool_()),
        ("DELTA_BINARY_PACKED", pa.int64()),
        ("DELTA_LENGTH_BYTE_ARRAY", pa.string()),
        ("DELTA_BYTE_ARRAY", pa.string()),
        ("BYTE_STREAM_SPLIT", pa.float64()),
        ("BYTE_STREAM_SPLIT", pa.int32()),
    ],
)
def test_every_value_encoding(tmp_path, encoding, kind):
    values = np.random.default_rng(0).integers(0, 50, 5000)
    table = pa.table({"x": pa.array(values, mask=values == 7).cast(kind)})
    file = parquet_file(tmp_path, table, use_dictionary=False, column_encoding=encoding)
    assert encoding in pq.read_metadata(file).row_group(0).column(0).encodings
    assert_same(sm.read_parquet(file), table)


NUMBERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"]


def long_lists(rng, rows):
    """Each kind of list of numbers, with runs of nulls and of empty lists."""
    kind = np.dtype(rng.choice(NUMBERS))
    holes, gaps = rng.choice([0, 0.01, 0.4], 2)
    shape = rng.choice(["list", "large", "fixed"])
    lengths = np.full(rows, 70) if shape == "fixed" else rng.choice([0, 1, 9, 64, 700], rows)
    distinct = rng.integers(0, 256, (rng.choice([1, 5, 5000]), kind.itemsize), np.uint8)
    numbers = np.nan_to_num(rng.choice(distinct.view(kind).ravel(), lengths.sum()))
    items = pa.array(numbers, mask=rng.random(len(numbers)) < holes)
    item = pa.field("element", items.type, nullable=bool(holes or rng.integers(2)))
    if shape == "fixed":
        return pa.FixedSizeListArray.from_arrays(items, type=pa.list_(item, 70))
    null = pa.array((lengths == 0) & (rng.random(rows) < gaps))
    offsets = np.concatenate([[0], lengths.cumsum()])
    if shape == "large":
        return pa.LargeListArray.from_arrays(offsets, items, pa.large_list(item), mask=null)
    return pa.ListArray.from_arrays(offsets.astype(np.int32), items, pa.list_(item), mask=null)


@pytest.mark.parametrize("seed", range(60))
def test_long_lists_of_numbers_read_as_written(tmp_path, seed):
    rng = np.random.default_rng(seed)
    rows = rng.choice([1, 50, 3000])
    columns = {"a": long_lists(rng, rows), "id": pa.array(range(rows)), "b": long_lists(rng, rows)}
    fields = [
        pa.field(name, column.type, nullable=bool(column.null_count or rng.integers(2)))
        for name, column in columns.items()
    ]
    table = pa.table(columns, pa.schema(fields))
    options = {
        "data_page_version": str(rng.choice(["1.0", "2.0"])),
        "data_page_size": int(rng.choice([100, 1 << 20])),
        "dictionary_pagesize_limit": int(rng.choice([100, 1 << 20])),
        "row_group_size": int(rng.choice([40, 5000])),
        "use_dictionary": bool(rng.integers(2)),
    }
    dataset = sm.read_parquet(parquet_file(tmp_path, table, **options))
    assert_same_values(pa.table(dataset), table)
    assert_same_values(pa.table(dataset.select("b")), table.select(["b"]))
    assert_same_values(pa.concat_tables(map(pa.table, dataset.split(3))), table)


def test_damaged_long_lists_are_an_error_or_whole_rows(tmp_path):
    table = pa.table({"a": pa.array([[7] * 90, None, [], [None, 1] * 30] * 3)})
    file = parquet_file(tmp_path, table, compression="none", write_statistics=False)
    sound, chunk = file.read_bytes(), pq.read_metadata(file).row_group(0).column(0)
    refused = 0
    for at in range(chunk.data_page_offset, 4 + chunk.total_compressed_size):
        file.write_bytes(sound[:at] + bytes([sound[at] ^ 0x15]) + sound[at + 1 :])
        try:
            batches = list(sm.read_parquet(file).iter_batches(batch_format="arrow"))
        except sm.ShardmillError as error:
            assert file.name in str(error) and "report" not in str(error)
            refused += 1
        else:
            pa.Table.from_batches(batches).validate(full=True)
            assert sum(map(len, batches)) == len(table)
    assert refused > 20


def test_int96_timestamps_of_spark(tmp_path):
    table = pa.table({"at": pa.array([0, 1_700_000_000_123_456_789], pa.timestamp("ns"))})
    file = parquet_file(tmp_path, table, use_deprecated_int96_timestamps=True, store_schema=False)
    assert_same(sm.read_parquet(file), table)


if OUTSIDE_FILES:

    @pytest.mark.filterwarnings("ignore:.*null")
    @pytest.mark.parametrize("file", OUTSIDE_FILES, ids=lambda file: file.name)
    def test_outside_file_is_read_and_survives_mds(file, out):
        expected = pq.read_table(file)
        found = pa.table(sm.read_parquet(file))
        assert_same_values(found, expected)
        if len(expected):
            holey = [name for name in found.column_names if found[name].null_count]
            sm.read_parquet(file).write_mds(out, encodings=dict.fromkeys(holey, "json"))
            assert_same(sm.read_mds(out), found)


def test_columns_come_in_the_order_asked_for(source, corpus):
    assert_same(sm.read_parquet(source, columns=["tokens", "id"]), corpus.select(["tokens", "id"]))


def test_unknown_column_is_named_beside_the_known_ones(source, out):
    message = run("convert", source, "-o", out, "--select", "txet", status=2).stderr
    assert "txet" in message and "tokens" in message


def test_folders_and_globs_are_sorted_and_lists_keep_their_order(tmp_path):
    (tmp_path / "b").mkdir()
    names = ["a.parquet", "b/0.parquet", "c.parquet"]
    files = [parquet_file(tmp_path, {"id": [number]}, name) for number, name in enumerate(names)]
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / ".a.parquet.crc").write_bytes(b"crc")
    assert ids(sm.read_parquet(tmp_path)) == [0, 1, 2]
    assert ids(sm.read_parquet(f"{tmp_path}/*.parquet")) == [0, 2]
    assert ids(sm.read_parquet(f"{tmp_path}/**/*.parquet")) == [0, 1, 2]
    assert ids(sm.read_parquet(files[::-1])) == [2, 1, 0]
    assert ids(sm.read_parquet(files[1].as_uri())) == [1]


def test_files_without_rows_are_passed_over(tmp_path):
    for name, values in {"a": [], "b": [1, 2], "c": []}.items():
        parquet_file(tmp_path, {"id": pa.array(values, pa.int64())}, f"{name}.parquet")
    assert ids(sm.read_parquet(tmp_path)) == [1, 2]


@pytest.mark.parametrize("path", ["absent.parquet", "absent/", "*.parquet", "."])
def test_missing_input_is_not_found(tmp_path, path):
    with pytest.raises(FileNotFoundError, match=tmp_path.name) as caught:
        sm.read_parquet(f"{tmp_path}/{path}").count()
    assert isinstance(caught.value, sm.ShardmillError)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: b"not parquet at all",
        lambda data: data[:-8] + b"\xff\xff\xff\x7fPAR1",
        lambda data: data[:3000] + bytes([data[3000] ^ 1]) + data[3001:],
    ],
    ids=["truncated", "text", "footer size", "page checksum"],
)
def test_damaged_file_is_named_and_leaves_no_dataset(tmp_path, out, damage):
    options = {"write_page_checksum": True, "compression": "none"}
    good = parquet_file(tmp_path, documents(100), "a.parquet", **options)
    (tmp_path / "b.parquet").write_bytes(damage(good.read_bytes()))
    assert "b.parquet" in failure("convert", tmp_path / "*.parquet", "-o", out)

    assert "index.json" not in files_of(out)
