"""`--append` adds rows to an MDS dataset in one step, and leaves its shards alone."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import shardmill as sm
from tests.support import reference
from tests.support.command import convert, failure, run, started, wait_until
from tests.support.folders import files_of, index_of, shards_of
from tests.support.servers import Hold, Status
from tests.support.tables import assert_same, parquet_file, write_parts

SMALL = ("--shard-size", "50kB")


@pytest.fixture
def days(corpus, tmp_path):
    return [write_parts(corpus.slice(400 * day, 400), tmp_path / f"day{day}") for day in range(3)]


def rows_of(folder):
    return list(sm.read(folder).iter_rows())


def append(out, columns, **how):
    return sm.from_arrow(pa.table(columns)).write_mds(out, append=True, **how)


def test_appends_add_rows_and_touch_no_shard(days, corpus, out):
    convert(days[0], out, "--append", *SMALL)
    first = {file: file.stat().st_mtime_ns for file in out.glob("shard.*")}
    assert [convert(day, out, "--append", *SMALL)["rows"] for day in days[1:]] == [800, 1200]
    assert {file: file.stat().st_mtime_ns for file in out.glob("shard.*")} == first
    assert_same(sm.read(out), corpus)
    assert reference.plain(reference.read(out)) == corpus.to_pylist()
    run("verify", out)


def test_with_resume_the_same_append_is_done_once_even_after_others(days, out):
    convert(days[0], out)
    for day in 1, 2, 1, 2:
        report = convert(days[day], out, "--append", "--resume")
    assert report["rows"] == report["resumed_rows"] == 1200
    assert convert(days[0], out, "--resume")["resumed_rows"] == 1200
    assert convert(days[1], out, "--append")["rows"] == 1600


def test_dataset_is_whole_during_an_append_and_a_killed_one_resumes(bucket, days, corpus):
    url, hold = bucket.url("out"), Hold()
    convert(days[0], url, *SMALL)
    bucket.proxy.inject(hold, path=r"part-.*/shard\.00002")
    with started("convert", days[1], "-o", url, "--append", *SMALL) as process:
        wait_until(hold.arrived.is_set, process)
        assert sm.read(url).count() == 400
        said = failure("convert", days[2], "-o", url, "--append", *SMALL)
        assert "clean" in said and "--overwrite" not in said and "--resume" not in said
    said = failure("convert", days[1], "-o", url, "--resume", *SMALL)
    assert "pass --append too" in said and "--overwrite" not in said
    assert "also holds a job" in run("info", url).stderr
    convert(days[1], url, "--append", "--resume", *SMALL)
    assert_same(sm.read(url), corpus.slice(0, 800))
    shards_of(bucket.files("out"))


def test_failed_append_leaves_the_dataset_as_it_was(s3, days):
    convert(days[0], s3.url("out"))
    before = s3.files("out")
    s3.proxy.inject(Status(403), method="PUT", path="index.json", times=None)
    failure("convert", days[1], "-o", s3.url("out"), "--append")
    run("clean", s3.url("out"))
    assert s3.files("out") == before


def test_append_runs_as_parts_and_on_a_cluster(days, corpus, out, executor):
    convert(days[0], out)
    for index in 2, 0, 1, 1:
        convert(days[1], out, "--append", "--part", f"{index}/3")
    sm.read(days[2]).write_mds(out, append=True, executor="ray")
    assert_same(sm.read(out), corpus)


def test_new_shards_follow_the_dataset_in_compression_and_hashes(days, out):
    convert(days[0], out, "--compression", "zstd", "--hash", "sha1")
    convert(days[1], out, "--append")
    convert(days[2], out, "--append", "--compression", "none")
    shards = index_of(out)["shards"]
    assert [shard["compression"] for shard in shards] == ["zstd", "zstd", None]
    assert all("sha1" in shard["hashes"] for shard in shards)


BASE = {"n": pa.array([1], pa.int32()), "at": [dt.datetime(2024, 1, 1)], "note": [None], "x": [0.5]}
MORE = {"x": [2], "note": ["b"], "at": [dt.datetime(2025, 1, 1)], "n": [2]}


@pytest.fixture
def typed(out):
    with pytest.warns(sm.ShardmillWarning, match="json"):
        append(out, {**BASE, "note": pa.array([None], pa.string())})
    return out


def test_rows_take_the_types_and_encodings_of_the_dataset(typed):
    schema = sm.read(typed).schema
    append(typed, MORE)
    assert sm.read(typed).schema == schema and rows_of(typed)[1] == {
        k: v[0] for k, v in MORE.items()
    }
    first, second = index_of(typed)["shards"]
    assert first["column_encodings"] == second["column_encodings"]


@pytest.mark.parametrize(
    ("change", "column"),
    [
        ({"extra": [1]}, "extra"),
        ({"x": None}, "x"),
        ({"n": ["2"]}, "n"),
        ({"n": [2**40]}, "n"),
        ({"n": [2.5]}, "n"),
        ({"n": pa.array([None], pa.int32())}, "n"),
        ({"at": ["yesterday"]}, "at"),
        ({"note": [7]}, "note"),
        ({"x": [[1.0]]}, "x"),
    ],
)
def test_columns_that_do_not_fit_are_refused(typed, change, column):
    before = files_of(typed)
    columns = {name: values for name, values in (MORE | change).items() if values is not None}
    with pytest.raises(ValueError, match=f'"{column}"'):
        append(typed, columns)
    assert files_of(typed) == before


def test_no_option_is_offered_that_cannot_change_the_dataset(typed):
    with pytest.raises(ValueError, match="give the column one type"):
        append(typed, MORE | {"n": [2.5]})
    with pytest.raises(ValueError, match="it stays int32"):
        append(typed, MORE, encodings={"n": "json"})


def test_the_encoding_that_a_refusal_offers_is_accepted(typed):
    with pytest.raises(ValueError, match='encodings={"n": "int32"}'):
        append(typed, MORE | {"n": ["2"]})
    append(typed, MORE | {"n": ["2"]}, encodings={"n": "int32"})
    assert [row["n"] for row in rows_of(typed)] == [1, 2]


@pytest.mark.parametrize("writer", ["shardmill", "reference"])
@pytest.mark.parametrize(
    ("encoding", "first", "other"),
    [
        ("json", {"a": 1}, b"bytes"),
        ("json", {"a": 1}, {"a": dt.date(2024, 1, 1)}),
        ("json", {"a": 1}, Decimal("1.5")),
        ("str", "text", dt.date(2024, 1, 1)),
        ("uint8", 7, True),
        ("int64", 7, True),
    ],
    ids=str,
)
def test_values_that_would_come_back_as_another_kind_are_refused(
    out, writer, encoding, first, other
):
    if writer == "reference":
        reference.write(out, {"v": encoding}, [{"v": first}])
    else:
        append(out, {"v": [first]}, encodings={"v": encoding})
    with pytest.raises(ValueError, match='"v" does not fit'):
        append(out, {"v": [other]})


def test_the_same_rows_are_not_added_again_for_other_options(days, out):
    convert(days[0], out)
    for flags in ("--resume",), ("--resume", *SMALL), ("--part", "0/1"):
        assert convert(days[1], out, "--append", *flags)["rows"] == 800


def test_a_lost_shard_is_not_answered_by_replacing_the_dataset(days, out):
    convert(days[0], out)
    convert(days[1], out, "--append")
    (out / "shard.00000.mds").unlink()
    said = failure("convert", days[1], "-o", out, "--append", "--resume")
    assert "shard.00000.mds is missing" in said and "--overwrite" not in said


def test_merging_again_keeps_what_was_appended(days, corpus, out):
    convert(days[0], out / "a")
    sm.merge_index(out)
    convert(days[2], out, "--append")
    convert(days[1], out / "b")
    sm.merge_index(out)
    convert(days[2], out, "--append", "--resume")
    assert_same(sm.read(out), corpus)


def test_nulls_can_be_dropped_or_filled_on_the_way(typed):
    columns = {name: values * 2 for name, values in MORE.items()} | {"n": [None, 5]}
    assert append(typed, columns, nulls="drop").skipped_rows == 1
    append(typed, columns, fill={"n": 0})
    assert [row["n"] for row in rows_of(typed)] == [1, 5, 0, 5]


def test_a_dataset_of_the_reference_writer_is_added_to(out):
    columns = {"id": "int", "tokens": "ndarray:int32", "meta": "json"}
    first = {"id": 1, "tokens": np.array([1, 2], "int32"), "meta": {"a": 1}}
    reference.write(out, columns, [first])
    append(out, {"id": [2], "tokens": [[3]], "meta": [{"b": "c"}]})
    assert reference.plain(reference.read(out))[1] == {"id": 2, "tokens": [3], "meta": {"b": "c"}}
    assert [row["id"] for row in rows_of(out)] == [1, 2]


def test_appending_no_rows_changes_no_row(days, out):
    convert(days[0], out)
    before, dataset = shards_of(files_of(out)), sm.read(days[1])
    for empty in dataset.limit(0), dataset.map_batches(lambda batch: []):
        assert empty.write_mds(out, append=True).rows == 400
    assert shards_of(files_of(out)) == before


def test_append_is_refused_where_it_makes_no_sense(days, out, tmp_path):
    run("convert", days[0], "-o", out, "--append", "--overwrite", status=2)
    assert (
        "only an MDS" in run("convert", days[0], "-o", out / "a.csv", "--append", status=2).stderr
    )
    with pytest.raises(ValueError, match="not both"):
        sm.read(days[0]).write_mds(out, append=True, overwrite=True)
    said = failure("convert", days[0], "-o", parquet_file(days[1], {"a": [1]}).parent, "--append")
    assert "not empty" in said and "--overwrite" not in said
