"""Schemas, options and folders, across files. The parsers' own cases are in crates/text."""

import datetime
import gzip
import json
import pickle
import tarfile

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill as sm
from tests.support.command import convert, failure, run
from tests.support.formats import FORMATS, sample_rows, tar

PADDING = json.dumps({"score": 1, "pad": "x" * 10_000}) + "\n"


def folder(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return root


def columns(dataset):
    return pa.table(dataset).to_pydict()


def head(*arguments, **options):
    printed = run("head", "--json", *arguments, **options).stdout
    return [json.loads(line) for line in printed.splitlines()]


@pytest.fixture(scope="module")
def late(tmp_path_factory):
    """A file whose line 1001, past the sample, has a fraction and a new key."""
    file = tmp_path_factory.mktemp("late") / "late.jsonl"
    file.write_text(PADDING * 1000 + '{"score": 0.7, "new": "v"}\n' + PADDING)
    return file


def test_a_late_misfit_names_file_line_column_value_and_remedy(late, out):
    message = failure("convert", late, "-o", out)
    assert f'{late} line 1001, column "score": 0.7 does not fit int64; pass --infer-all' in message
    with pytest.raises(ValueError, match=r"line 1001.*infer_all=True"):
        sm.read(late).split(3)[2].count()


@pytest.mark.parametrize(
    "remedy", [{"infer_all": True}, {"schema": {"score": "float64", "new": pa.string()}}]
)
@pytest.mark.filterwarnings("ignore:.*is declared")
def test_each_remedy_keeps_the_late_values(late, remedy):
    found = columns(sm.read(late, **remedy).select("score", "new"))
    assert (found["score"][999:], found["new"][999:]) == ([1, 0.7, 1], [None, "v", None])


def test_a_pickle_carries_what_all_the_data_told(tmp_path):
    folder(tmp_path, {"k=1/a.csv": "n\n1\n", "k=2/a.csv": "n\nx\n"})
    dataset = sm.read(tmp_path, infer_all=True, file_column="file")
    copy = pickle.loads(pickle.dumps(dataset))
    assert columns(copy) == columns(dataset)
    copy = pickle.loads(pickle.dumps(dataset))
    (tmp_path / "k=2/a.csv").unlink()
    assert copy.schema == dataset.schema


def test_skipped_rows_are_counted_and_reported(late, out):
    done = run("convert", late, "-o", out, "--json", "--bad-rows", "skip")
    report = json.loads(done.stdout)
    assert (report["rows"], report["skipped_rows"]) == (1001, 1)
    assert 'skipped line 1001, column "score": 0.7' in done.stderr


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_types_unify_across_files_in_either_order(tmp_path, order):
    files = {"a.jsonl": '{"n": 1, "l": [], "z": null}', "b.jsonl": '{"l": [2], "n": 0.5, "e": "x"}'}
    schema = sm.read([folder(tmp_path, files) / name for name in files][order]).schema
    assert {field.name: str(field.type) for field in schema} == {
        "n": "double",
        "l": "list<item: int64>",
        "z": "null",
        "e": "string",
    }


def test_a_code_in_one_file_keeps_the_column_text_in_all(tmp_path):
    folder(tmp_path, {"a.csv": "id,zip\n1,12345\n", "b.csv": "zip;id\n00501;2\n"})
    assert columns(sm.read(tmp_path)) == {"id": [1, 2], "zip": ["12345", "00501"]}


def test_a_column_that_a_file_lacks_is_null_with_a_warning(tmp_path):
    folder(tmp_path, {"a.csv": "n\n1\n", "b.csv": "n,m\n2,3\n"})
    with pytest.warns(sm.ShardmillWarning, match='a.csv: no column "m"'):
        assert columns(sm.read(tmp_path)) == {"n": [1, 2], "m": [None, 3]}


def test_a_declared_type_settles_what_stored_schemas_dispute(tmp_path):
    pq.write_table(pa.table({"id": [1], "x": [1]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"id": ["b"], "x": [2]}), tmp_path / "b.parquet")
    assert 'b.parquet, column "id" is int64' in failure("head", tmp_path)
    assert head(tmp_path, "--schema", "id=string") == [{"id": "1", "x": 1}, {"id": "b", "x": 2}]


def test_a_whole_schema_chooses_the_columns(tmp_path):
    schema = pa.schema({"b": pa.int8(), "t": pa.list_(pa.float32(), 2)})
    folder(tmp_path, {"a.csv": 'a,b,t\nx,007,"[1, 2.5]"\n'})
    table = pa.table(sm.read(tmp_path, schema=schema))
    assert table == pa.table({"b": [7], "t": [[1, 2.5]]}, schema=schema)


def test_csv_options_mean_the_same_in_python_and_the_command(tmp_path):
    text = "junk\n# note\n'а\\'б'|1,5|NA\n||\n"  # noqa: RUF001
    file = folder(tmp_path, {"rows.dat": text.encode("cp1251")}) / "rows.dat"
    expected = [{"a": "а'б", "b": 1.5, "c": None}, dict.fromkeys("abc")]  # noqa: RUF001
    options = {"delimiter": "|", "quote": "'", "escape": "\\", "comment": "#", "decimal": ","}
    options |= {"skip_lines": 1, "text_encoding": "cp1251"}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    flags += ["--no-header", "--names=a,b,c", "--null-value=NA", "--keep-blank-rows"]
    assert head(file, "--from=csv", *flags) == expected
    options |= {"header": False, "names": list("abc"), "null_values": ["NA"]}
    assert pa.table(sm.read_csv(file, keep_blank_rows=True, **options)).to_pylist() == expected


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--delimiter", "ab"], "not one ASCII character"),
        (["--delimiter", '"'], "must all differ"),
        (["--schema", "a=integer"], "is not a type"),
        (["--text-encoding", "morse"], "no known text encoding"),
        (["--file-column", "a"], "another name"),
        (["--from", "jsonl", "--no-header"], "takes no CSV options"),
        (["-"], "must be the only input"),
    ],
)
def test_a_wrong_option_is_wrong_usage(tmp_path, flags, cause):
    assert cause in run("head", folder(tmp_path, {"a.csv": "a\n1\n"}), *flags, status=2).stderr


def test_a_list_file_keeps_its_order(tmp_path, out):
    folder(
        tmp_path, {"a.csv": "n\n1\n", "b c.csv": "n\n2\n", "list": "\ufeffb c.csv \r\n\r\n a.csv"}
    )
    assert convert("@list", out, cwd=tmp_path)["rows"] == 2
    assert columns(sm.read(out)) == {"n": [2, 1]}


@pytest.mark.parametrize(
    "files",
    [
        {"a.csv": "n\n1\n", "README.txt": "words " * 9, "metadata.json": '{"rows": 1}'},
        {"a.json": '{"n": 1}', "dataset_info.json": '{"rows": 1}', "LICENSE": "free"},
        {"a.jsonl": '{"n": 1}\n', "a_stats.json": '{"r":1}'},
    ],
)
def test_notes_beside_the_data_are_left_out_with_a_warning(tmp_path, files):
    with pytest.warns(sm.ShardmillWarning, match=f"left out {len(files) - 1} file"):
        assert columns(sm.read(folder(tmp_path, files))) == {"n": [1]}


def test_a_small_json_file_beside_json_lines_is_data(tmp_path):
    files = {"a.jsonl": '{"n": 1}\n' * 9, "b.json": '[{"n": 2}]'}
    with pytest.warns(sm.ShardmillWarning, match="b.json are read as rows"):
        assert columns(sm.read(folder(tmp_path, files))) == {"n": [1] * 9 + [2]}


def test_ids_that_are_numbers_and_strings_can_be_declared_as_either(tmp_path):
    folder(tmp_path, {"a.jsonl": '{"id": "1"}\n{"id": "030"}\n{"id": 31}\n{"id": null}\n'})
    with pytest.warns(sm.ShardmillWarning, match="keeps its quotes"):
        assert sm.read(tmp_path).count() == 4
    assert columns(sm.read(tmp_path, schema={"id": "string"})) == {"id": ["1", "030", "31", None]}
    assert columns(sm.read(tmp_path, schema={"id": "int64"})) == {"id": [1, 30, 31, None]}


def test_a_dataset_is_not_written_over_the_folder_of_its_input(tmp_path):
    folder(tmp_path, {"a.jsonl": '{"n": 1}\n'})
    assert "would hide" in run("convert", tmp_path, "-o", tmp_path, "--overwrite", status=2).stderr
    assert [file.name for file in tmp_path.iterdir()] == ["a.jsonl"]
    for _ in range(2):
        convert(tmp_path, tmp_path / "mds", "--overwrite", "--compression", "gzip")
        assert columns(sm.read(tmp_path / "mds")) == {"n": [1]}


def test_a_url_with_one_slash_is_not_taken_for_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(folder(tmp_path, {"a.jsonl": '{"n": 1}\n'}))
    with pytest.raises(ValueError, match="write s3://bucket/out"):
        sm.read("a.jsonl").write_mds("s3:/bucket/out")
    assert sm.read("a.jsonl").write_mds("./s3:/bucket/out").rows == 1


def test_a_folder_of_two_formats_or_none_asks_for_one(tmp_path):
    two = folder(tmp_path / "two", {"a.csv": "n\n1\n", "b.jsonl": "{}"})
    images = folder(tmp_path / "images", {"a.jpg": "x", "README.txt": "words"})
    for unclear in (two, images):
        assert "pass --from" in run("info", unclear, status=2).stderr


def test_partition_values_keep_their_spelling(tmp_path):
    paths = ["d=2024-01-02/m=01/c=a%2Fb/a.csv", "d=__HIVE_DEFAULT_PARTITION__/m=12/c=x/a.csv"]
    assert columns(sm.read(folder(tmp_path, dict.fromkeys(paths, "n\n1\n")))) == {
        "n": [1, 1],
        "d": [datetime.date(2024, 1, 2), None],
        "m": ["01", "12"],
        "c": ["a/b", "x"],
    }


def test_a_column_in_the_file_outranks_its_folder(tmp_path):
    folder(tmp_path, {"n=1/a.csv": "n\n5\n"})
    for schema in (None, pa.schema({"n": pa.int8()})):
        assert columns(sm.read(tmp_path, schema=schema)) == {"n": [5]}


def test_every_binary_file_is_a_row_as_it_is(tmp_path, s3):
    files = {"a.gz": b"\x1f\x8b\xff", "empty": b"", "sub/README.txt": b"words"}
    for root in (str(folder(tmp_path, files)), s3.upload(tmp_path, "in")):
        dataset = sm.read_binary_files(root)
        paths = [f"{root}/{name}" for name in files]
        assert columns(dataset) == {"path": paths, "bytes": list(files.values())}
        assert sum(part.count() for part in dataset.split(5)) == 3


@pytest.mark.parametrize("style", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_webdataset_members_are_grouped_by_key(tmp_path, style):
    key = "folder.v1/" + "long" * 40
    members = [(f"{key}.seg.PNG", b"\xff"), (f"{key}.json", b'{"a": 1}\n'), ("._b.json", b"\0")]
    joined = tar(members, format=style) + tar([("./b.json", b"[2]")])
    with pytest.warns(sm.ShardmillWarning, match='without a file for "seg.png"'):
        found = columns(sm.read(folder(tmp_path, {"a.tar": joined})))
    assert found == {"__key__": [key, "b"], "seg.png": [b"\xff", None], "json": ['{"a": 1}', "[2]"]}


def test_a_broken_webdataset_is_an_error_with_its_cause(tmp_path):
    link = tarfile.TarInfo("b.jpg")
    link.type, link.linkname = tarfile.LNKTYPE, "a.jpg"
    for data, cause in [
        (tar([("a.jpg", b"1"), ("a.jpg", b"2")]), "holds it twice"),
        (tar([("a.cls", b"cat")]), 'sample "a", column "cls": "cat" does not fit int64'),
        (tar([("a.jpg", b"1"), (link, b"")]), "is a link"),
        (tar([("a.jpg", b"1"), ("b.jpg", b"2")])[:1024], "cut short"),
        (b"words" * 999, "no tar archive"),
    ]:
        with pytest.raises(ValueError, match=cause):
            sm.read(folder(tmp_path, {"a.tar": data})).count()


def test_ipc_keeps_types_and_dictionaries_from_polars(tmp_path):
    frame = pl.DataFrame(
        {"c": pl.Series(["a", "b", "a"], dtype=pl.Categorical), "l": [[1], [], None]}
    )
    frame.write_ipc(tmp_path / "file.arrow", compression="zstd")
    frame.write_ipc_stream(tmp_path / "stream.arrow")
    assert pa.table(sm.read(tmp_path)).to_pylist() == frame.to_dicts() * 2


def test_arrow_streams_joined_end_to_end_are_all_read(tmp_path):
    folder(tmp_path, {"a.arrow": FORMATS["ipc-stream"].write(sample_rows(3)) * 2})
    assert sm.read(tmp_path).count() == 6


def test_a_compressed_arrow_file_must_end_with_its_own_footer(tmp_path):
    whole, file = FORMATS["ipc-file"].write(sample_rows(2)), tmp_path / "a.arrow.gz"
    file.write_bytes(gzip.compress(whole))
    assert sm.read(file).count() == 2
    for data in (whole * 2, whole[:-20]):
        file.write_bytes(gzip.compress(data))
        with pytest.raises(ValueError, match="cut short or joined"):
            sm.read(file).count()


def test_a_compressed_arrow_file_from_polars_is_not_called_damaged(tmp_path):
    data = pl.DataFrame({"n": [1, 2]}).write_ipc(None).getvalue()
    with pytest.raises(ValueError, match="name it as an uncompressed file"):
        sm.read(folder(tmp_path, {"a.arrow.gz": gzip.compress(data)})).count()


def test_rows_that_omit_most_keys_all_arrive(tmp_path):
    wide = json.dumps(dict.fromkeys(map(str, range(500)), 1))
    folder(tmp_path, {"a.jsonl": wide + '\n{"7": 2}' * 5000})
    assert pa.table(sm.read(tmp_path))["7"].to_pylist() == [1] + [2] * 5000


def test_info_counts_the_rows_of_a_small_text_file(tmp_path):
    info = json.loads(run("info", folder(tmp_path, {"a.csv": "n\n1\n2\n"}), "--json").stdout)
    assert (info["format"], info["rows"], info["columns"][0]["type"]) == ("csv", 2, "int64")


def test_a_table_in_the_place_of_paths_points_to_from_arrow():
    table = pa.table({"a": [1]})
    for rows in (table, table.to_pandas()):
        with pytest.raises(sm.ShardmillError, match="is not a path.*from_arrow"):
            sm.read(rows)
