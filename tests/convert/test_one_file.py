"""One file holds every row, in order, as other tools read it."""

import csv
import gzip
import io
import json
import math
import random
import subprocess

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import shardmill as sm
from tests.support.command import command_line, convert, failure, peak_mib, run, started
from tests.support.paths import OUTSIDE_FILES
from tests.support.schemas import random_table
from tests.support.single_files import NAMES, ids_in
from tests.support.tables import assert_same, assert_same_values, parquet_file


def chunks_of(file):
    metadata = pq.read_metadata(file)
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    return [group.column(index) for group in groups for index in range(group.num_columns)]


def stored_bytes(file, chunk):
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    return file.read_bytes()[start : start + chunk.total_compressed_size]


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """Twelve files of rising ids, the first by far the largest."""
    folder, rng, start = tmp_path_factory.mktemp("uneven"), random.Random(0), 0
    for number, rows in enumerate([9000, *rng.choices(range(300), k=11)]):
        table = {
            "id": pa.array(range(start, start + rows), pa.int64()),
            "text": pa.array([rng.randbytes(20).hex() * 20 for _ in range(rows)], pa.string()),
        }
        parquet_file(folder, table, f"{number:02}.parquet")
        start += rows
    return folder, start


@pytest.fixture(scope="module")
def sizeable(tmp_path_factory):
    """Three files whose row groups are worth copying."""
    folder = tmp_path_factory.mktemp("sizeable")
    for number in range(3):
        ids = np.arange(number * 70_000, (number + 1) * 70_000)
        table = {"id": ids, "half": ids / 2, "nested": [{"a": [1], "b": "x"}] * len(ids)}
        parquet_file(folder, table, f"{number}.parquet", write_page_index=True)
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_rows_keep_their_order_and_bytes_whatever_the_threads_and_memory(uneven, tmp_path, name):
    (folder, rows), out, seen = uneven, tmp_path / name, set()
    for threads, memory in [(1, "80MiB"), (2, "1GiB"), (8, "200MiB")]:
        report = convert(folder, out, "--threads", threads, "--memory", memory, "--overwrite")
        assert (report["rows"], report["files"], report["bytes"]) == (rows, 1, out.stat().st_size)
        seen.add(out.read_bytes())
    assert len(seen) == 1 and ids_in(out) == list(range(rows))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("sizes", [[0], [0, 2, 0, 3]], ids=["empty", "gaps"])
def test_empty_inputs_leave_a_valid_file_with_one_header(tmp_path, out, name, sizes):
    ids = iter(range(5))
    for number, size in enumerate(sizes):
        column = pa.array([next(ids) for _ in range(size)], pa.int64())
        parquet_file(tmp_path, {"id": column}, f"{number}.parquet")
    convert(tmp_path, out / name)
    assert ids_in(out / name) == list(range(sum(sizes)))
    if name == "all.csv":
        assert (out / name).read_text().count("id") == 1
    if name == "all.csv.gz":
        assert gzip.decompress((out / name).read_bytes()).startswith(b"id\n")


@pytest.mark.filterwarnings("ignore::shardmill.ShardmillWarning")
@pytest.mark.parametrize("seed", range(40))
def test_any_schema_survives_parquet_and_ipc(tmp_path, seed):
    table = random_table(seed)
    sm.from_arrow(table).write_parquet(tmp_path / "a.parquet")
    sm.from_arrow(table).write_ipc(
        tmp_path / "a.arrow", compression=["zstd", "lz4", None][seed % 3]
    )
    sm.from_arrow(table).write_jsonl(tmp_path / "a.jsonl")
    assert_same_values(pa.table(sm.read_parquet(tmp_path / "a.parquet")), table)
    assert_same_values(pa.ipc.open_file(tmp_path / "a.arrow").read_all(), table)
    lines = (tmp_path / "a.jsonl").read_bytes().splitlines()
    assert [list(json.loads(line)) for line in lines] == [table.column_names] * len(table)


def test_parquet_returns_from_mds_as_it_was(source, corpus, out, tmp_path):
    convert(source, out)
    convert(out, tmp_path / "back.parquet")
    assert_same(pq.read_table(tmp_path / "back.parquet"), corpus)


if OUTSIDE_FILES:

    @pytest.mark.filterwarnings("ignore::shardmill.ShardmillWarning")
    @pytest.mark.parametrize("file", OUTSIDE_FILES, ids=lambda file: file.name)
    def test_outside_file_returns_from_mds_and_from_a_join(file, out, tmp_path):
        expected, dataset = pq.read_table(file), sm.read_parquet(file)
        sm.read_parquet([file, file]).write_parquet(tmp_path / "twice.parquet")
        twice = pq.read_table(tmp_path / "twice.parquet")
        assert_same(twice, pa.concat_tables([expected, expected]))
        if len(expected):
            holey = [name for name in expected.column_names if expected[name].null_count]
            dataset.write_mds(out, encodings=dict.fromkeys(holey, "json"))
            sm.read_mds(out).write_parquet(tmp_path / "back.parquet")
            assert_same(pq.read_table(tmp_path / "back.parquet"), expected)


@pytest.mark.parametrize("codec", [None, "none", "snappy", "gz:1", "br", "lz4", "zstd:9"])
def test_encoded_parquet_has_its_codec_statistics_and_page_index(source, corpus, tmp_path, codec):
    file = tmp_path / "all.parquet"
    sm.read(source).write_parquet(file, compression=codec)
    assert_same(pq.read_table(file), corpus)
    chunks = chunks_of(file)
    assert len(chunks) == corpus.num_columns, "tiny row groups are merged"
    assert chunks[0].compression.lower().startswith({"none": "un"}.get(codec, codec or "zs")[:2])
    assert (chunks[0].statistics.min, chunks[0].statistics.max) == (0, len(corpus) - 1)
    assert all(chunk.has_offset_index and chunk.has_column_index for chunk in chunks)


def test_floats_have_bounds_that_readers_use_unless_they_hold_nan(tmp_path):
    table = pa.table({"a": [1.0, 2.5], "b": [math.nan, 3.0], "c": [math.nan, None], "d": [1, 2]})
    sm.from_arrow(table).write_parquet(tmp_path / "a.parquet")
    found = [chunk.statistics for chunk in chunks_of(tmp_path / "a.parquet")]
    assert [it and (it.min, it.max) for it in found] == [(1, 2.5), None, None, (1, 2)]
    assert_same(pq.read_table(tmp_path / "a.parquet"), table)


def test_encoded_categories_do_not_claim_an_order_that_they_lost(tmp_path):
    sizes = pd.Categorical(["high", "low", "mid"], ["low", "mid", "high"], ordered=True)
    table = pa.table(pd.DataFrame({"size": sizes}))
    table = table.append_column("nested", pa.ListArray.from_arrays([0, 1, 2, 3], pa.array(sizes)))
    sm.from_arrow(table).write_parquet(tmp_path / "a.parquet")
    found = pq.read_table(tmp_path / "a.parquet")
    assert found.to_pylist() == table.to_pylist()
    assert not found["size"].type.ordered and not found["nested"].type.value_type.ordered
    assert found.schema.pandas_metadata["columns"][0]["metadata"]["ordered"] is False


def test_row_groups_are_bounded_in_rows_and_bytes(tmp_path):
    tables = {"x": np.zeros(1_100_000, np.int8)}, {"x": [bytes(1 << 20)] * 40}
    for table in map(pa.table, tables):
        sm.from_arrow(table).write_parquet(tmp_path / "a.parquet", overwrite=True)
        assert pq.read_metadata(tmp_path / "a.parquet").num_row_groups == 2


@pytest.mark.parametrize("columns", [["id", "half", "nested"], ["nested", "id"]])
def test_parquet_of_one_schema_is_joined_undecoded(sizeable, tmp_path, columns):
    file, inputs = tmp_path / "all.parquet", sorted(sizeable.iterdir())
    sm.read(sizeable).select(*columns).write_parquet(file)
    given = {stored_bytes(part, chunk) for part in inputs for chunk in chunks_of(part)}
    assert all(stored_bytes(file, chunk) in given for chunk in chunks_of(file))
    assert all(chunk.has_offset_index for chunk in chunks_of(file))
    assert_same(pq.read_table(file), pq.read_table(sizeable, columns=columns))
    query = f"select id from '{file}' where id between 139999 and 140000"
    assert duckdb.sql(query).fetchall() == [(139_999,), (140_000,)]


@pytest.mark.parametrize("flags", [("--compression", "zstd"), ("--limit", 100_000)])
def test_another_codec_or_a_transform_encodes_anew(sizeable, tmp_path, flags):
    convert(sizeable, tmp_path / "all.parquet", *flags)
    assert {chunk.compression for chunk in chunks_of(tmp_path / "all.parquet")} == {"ZSTD"}


def test_files_of_different_schemas_are_not_joined_undecoded(tmp_path, out):
    parquet_file(tmp_path, {"id": np.arange(70_000, dtype=np.int32)}, "a.parquet")
    parquet_file(tmp_path, {"id": np.arange(70_000, 140_000)}, "b.parquet")
    convert(tmp_path, out / "all.parquet")
    assert ids_in(out / "all.parquet") == list(range(140_000))


def test_metadata_is_kept_but_for_the_extent_of_one_input(tmp_path):
    geo = {"columns": {"g": {"encoding": "WKB", "bbox": [0, 0, 1, 1], "geometry_types": ["Point"]}}}
    table = pa.table({"g": [b""]}, metadata={"geo": json.dumps(geo), "origin": "survey"})
    convert(parquet_file(tmp_path, table), tmp_path / "all.parquet")
    notes = pq.read_schema(tmp_path / "all.parquet").metadata
    assert notes[b"origin"] == b"survey"
    assert json.loads(notes[b"geo"])["columns"]["g"] == {"encoding": "WKB", "geometry_types": []}


def test_spark_schema_is_kept_only_while_it_names_the_columns(tmp_path, out):
    key = b"org.apache.spark.sql.parquet.row.metadata"
    noted = {"type": "struct", "fields": [{"name": name, "type": "long"} for name in "ab"]}
    table = pa.table({"a": [1], "b": [2]}, metadata={key: json.dumps(noted)})
    (tmp_path / "year=2024").mkdir()
    parquet_file(tmp_path / "year=2024", table)
    dataset = sm.read(tmp_path)
    for columns, kept in [(["a", "b"], True), (["a"], False), (["a", "b", "year"], False)]:
        dataset.select(*columns).write_parquet(out, overwrite=True)
        assert (key in pq.read_metadata(out).metadata) == kept


@pytest.mark.parametrize("kind", [pa.string(), pa.string_view()], ids=str)
def test_csv_finds_what_needs_quotes_at_any_place_in_a_cell(tmp_path, kind):
    places = [(at, size) for size in range(40) for at in range(size + 1)]
    cells = ["x" * at + mark + "x" * (size - at) for at, size in places for mark in ',"\n\ry']
    sm.from_arrow(pa.table({"a": pa.array(cells, kind), "b": cells})).write_csv(tmp_path / "a.csv")
    expected = io.StringIO()
    csv.writer(expected).writerows([("a", "b"), *zip(cells, cells, strict=True)])
    assert (tmp_path / "a.csv").read_bytes() == expected.getvalue().replace("\r\n", "\n").encode()


def test_type_that_parquet_lacks_is_refused_by_column(tmp_path):
    table = pa.table({"gap": pa.array([(1, 2, 3)], pa.month_day_nano_interval()), "o": [{}]})
    with pytest.raises(ValueError, match=r'column "(gap|o)": Parquet cannot hold'):
        sm.from_arrow(table).write_parquet(tmp_path / "a.parquet")
    assert list(tmp_path.iterdir()) == []


def test_csv_quotes_what_it_must_and_tells_null_from_empty(tmp_path):
    texts = ["a", "", None, 'say "x"', "a,b", "a\nb", "a\rb", "a\tb", "x" * 99 + '"', "日本"]
    numbers = [0.1, -0.0, 1e300, 5e-324, math.inf, None, 1 / 3, 2.0, 1e16, -1e-7]
    table = pa.table({'a,"b': texts, "x": numbers})
    for name, delimiter in [("a.csv", ","), ("a.tsv", "\t")]:
        sm.from_arrow(table).write_csv(tmp_path / name)
        found = pyarrow.csv.read_csv(
            tmp_path / name,
            parse_options=pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            convert_options=pyarrow.csv.ConvertOptions(
                strings_can_be_null=True, quoted_strings_can_be_null=False
            ),
        )
        assert_same(found, table)


def test_csv_holds_nesting_as_json_and_never_a_blank_line(tmp_path):
    sm.from_arrow(pa.table({"x": [{"a": [1, 2], "b": 'q"'}, None]})).write_csv(tmp_path / "a.csv")
    rows = list(csv.reader((tmp_path / "a.csv").read_text().splitlines()))
    assert rows == [["x"], ['{"a":[1,2],"b":"q\\""}'], [""]]


def test_formulas_are_escaped_on_request_and_numbers_are_not(tmp_path):
    cells = ["=1+1", "+1", "-a", "@b", "\tc", " =d", "e="]
    file = parquet_file(tmp_path, {"=name": cells, "n": [-1] * len(cells)})
    done = run("convert", file, "-o", "-", "--to", "csv", "--escape-formulas")
    expected = [["'=name", "n"], *([f"'{cell}", "-1"] for cell in cells[:-1]), ["e=", "-1"]]
    assert list(csv.reader(done.stdout.splitlines())) == expected
    assert "'" not in run("convert", file, "-o", "-", "--to", "csv").stdout


def test_value_without_a_json_form_names_its_row_and_column(tmp_path):
    maps = pa.array([[("a", 1)], [("b", 1), ("b", 2)]], pa.map_(pa.string(), pa.int8()))
    file = parquet_file(tmp_path, {"m": maps})
    assert 'row 2, column "m"' in failure("convert", file, "-o", tmp_path / "a.jsonl")


@pytest.mark.parametrize("to", ["parquet", "ipc"])
def test_pipe_carries_the_rows_and_nothing_else(source, corpus, to):
    line = command_line("convert", source, "-o", "-", "--to", to)
    data = pa.BufferReader(subprocess.run(line, check=True, capture_output=True).stdout)
    assert_same(pq.read_table(data) if to == "parquet" else pa.ipc.open_stream(data), corpus)


def test_reader_that_leaves_the_pipe_is_no_error(uneven):
    with started("convert", uneven[0], "-o", "-", "--to", "csv") as process:
        assert process.stdout.readline() == "id,text\n"
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (0, "")


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ("-o a.parquet --shard-size 1MiB", "--shard-size applies only to an MDS"),
        ("-o a.csv --nulls drop", "--nulls applies only"),
        ("-o a.csv --resume", "leave out --resume"),
        ("-o a.jsonl --escape-formulas", "only CSV"),
        ("-o a --max-file-size 1MiB", "--to"),
        ("-o a.csv --max-file-size 10", "at least"),
        ("-o a.csv --compression gz", "end it in .gz"),
        ("-o a.csv.bz2", "use one of"),
        ("-o a.parquet.gz", "inside the file"),
        ("-o a.parquet --compression zstd:99", "from 1 to 22"),
        ("-o a.parquet --memory 20MiB", "--memory 80MiB"),
        ("-o -", "--to"),
        ("-o - --to mds", "MDS"),
        ("-o - --to csv --json", "--json"),
        ("-o - --to csv --max-file-size 1MiB", "pipe"),
        ("-o . --to csv", "folder"),
    ],
)
def test_flags_that_do_not_fit_the_output_are_usage_errors(source, tmp_path, flags, remedy):
    assert remedy in run("convert", source, *flags.split(), status=2, cwd=tmp_path).stderr
    assert list(tmp_path.iterdir()) == []


def test_dry_run_writes_nothing(source, tmp_path):
    assert "tokens" in run("convert", source, "-o", tmp_path / "a.csv", "--dry-run").stdout
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("flags", [(), ("--compression", "zstd"), ("--to", "jsonl")])
def test_memory_follows_the_budget_and_not_the_row_group(tmp_path, flags):
    rows = pa.array([random.randbytes(50).hex() * 100 for _ in range(100)])
    options = {"use_dictionary": False, "write_batch_size": 100, "compression": "none"}
    file = parquet_file(tmp_path, {"text": pa.chunked_array([rows] * 250)}, **options)
    budget = ("--memory", "96MiB", "--threads", 2)
    assert peak_mib("convert", file, "-o", tmp_path / "a.parquet", *budget, *flags) < 96 + 64
