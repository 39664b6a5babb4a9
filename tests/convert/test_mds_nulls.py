"""MDS has no null outside `json`, so each null is kept there, dropped, filled or refused."""

import pyarrow as pa
import pytest

import shardmill as sm
from tests.support import reference
from tests.support.command import convert, failure, run
from tests.support.folders import encodings_of
from tests.support.tables import assert_same, parquet_file

TABLE = pa.table(
    {
        "id": [0, 1, 2, 3],
        "text": ["a", "", None, "None"],
        "score": [0.0, float("nan"), 1.0, None],
        "tokens": [[1], [], None, [None]],
    }
)


@pytest.fixture
def file(tmp_path):
    return parquet_file(tmp_path, TABLE)


def test_null_empty_zero_and_nan_stay_distinct(file, out):
    warnings = run("convert", file, "-o", out).stderr
    assert all(name in warnings for name in ("text", "score", "tokens", "json"))
    assert encodings_of(out) == {"id": "int64", "score": "json", "text": "json", "tokens": "json"}
    found = pa.Table.from_pylist(reference.plain(reference.read(out)), TABLE.schema)
    assert_same(found, TABLE)
    assert_same(sm.read_mds(out), TABLE)


def test_python_warns_of_a_column_that_became_json(file, out):
    with pytest.warns(UserWarning, match="text"):
        sm.read_parquet(file, columns=["text"]).write_mds(out)


def test_statistics_reveal_a_null_in_a_later_file(tmp_path, out):
    parquet_file(tmp_path, {"x": range(300_000)}, "a.parquet")
    parquet_file(tmp_path, {"x": [1, None]}, "b.parquet")
    convert(tmp_path / "*.parquet", out)
    assert pa.table(sm.read_mds(out))["x"][-2:].to_pylist() == [1, None]


def test_null_that_planning_missed_is_an_error_with_the_remedies(tmp_path, out):
    file = parquet_file(tmp_path, {"x": [*range(2_000_000), None]}, write_statistics=False)
    message = failure("convert", file, "-o", out)
    assert "data.parquet" in message and "2000001" in message.replace(",", "")
    assert all(remedy in message for remedy in ("x=json", "--nulls drop", "--fill"))
    assert not (out / "index.json").exists()


def test_dropped_rows_are_counted(file, out):
    report = convert(file, out, "--nulls", "drop")
    assert (report["rows"], report["skipped_rows"]) == (2, 2)
    assert encodings_of(out)["tokens"] == "ndarray:int64"
    assert_same(sm.read_mds(out), TABLE.slice(0, 2))


def test_fill_stands_in_for_nulls(file, out):
    convert(file, out, "--select", "text,score", "--fill", "text=a=b", "--fill", "score=-1")
    assert encodings_of(out) == {"score": "float64", "text": "str"}
    assert reference.read(out)[2:] == [{"score": 1, "text": "a=b"}, {"score": -1, "text": "None"}]


def test_fill_takes_python_values(tmp_path, out):
    table = {"n": [None, 1], "on": [None, True], "raw": [None, b"x"], "ids": [None, [1]]}
    fill = {"n": -1, "on": False, "raw": b"\xff", "ids": []}
    sm.read_parquet(parquet_file(tmp_path, table)).write_mds(out, fill=fill)
    assert pa.table(sm.read_mds(out)).to_pylist()[0] == fill


def test_fill_of_the_wrong_type_is_refused(file, out):
    assert '"score"' in run("convert", file, "-o", out, "--fill", "score=high", status=2).stderr


@pytest.mark.parametrize("flags", [["--nulls", "error"], ["--encoding", "text=str"]])
def test_forbidden_null_names_its_place(file, out, flags):
    message = failure("convert", file, "-o", out, "--select", "id,text", *flags)
    assert "data.parquet" in message and "row 3" in message and '"text"' in message


def test_null_in_bytes_is_refused_rather_than_turned_into_base64(tmp_path, out):
    with pytest.raises(ValueError, match='row 2.*"image"'):
        sm.read_parquet(parquet_file(tmp_path, {"image": [b"x", None]})).write_mds(out)
