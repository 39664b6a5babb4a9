"""`--part I/N`: independent processes share one job, and the last to finish publishes."""

import contextlib
import json
import random

import pyarrow as pa
import pytest

import shardmill as sm
from tests.support import reference
from tests.support.command import convert, failure, run, started, wait_until
from tests.support.folders import files_of, index_of, shards_of
from tests.support.servers import Hold
from tests.support.tables import assert_same, parquet_file, write_parts

SINKS = {"mds": ("--shard-size", "30kB"), "parts": ("--to", "parquet", "--max-file-size", "30kB")}


def part(source, out, index, count, *flags):
    return convert(source, out, "--part", f"{index}/{count}", *flags)


@pytest.mark.parametrize("sink", SINKS)
def test_parts_run_in_any_order_and_only_the_last_publishes(source, corpus, out, sink):
    order = random.Random(sink).sample(range(5), 5)
    for done, index in enumerate(order[:-1], 1):
        report = part(source, out, index, 5, *SINKS[sink])
        missing = sorted(order[done:])
        assert report["missing_parts"] == missing and 0 < report["rows"] < len(corpus)
        assert ",".join(map(str, missing)) in failure("info", out)
        with pytest.raises(sm.ShardmillError):
            sm.read(out).count()
    report = part(source, out, order[-1], 5, *SINKS[sink])
    assert report["rows"] == len(corpus) and "missing_parts" not in report
    assert_same(sm.read(out), corpus)
    assert not (out / "_shardmill").exists()

    before = files_of(out)
    for flags in (), ("--overwrite",), ("--resume",):
        assert part(source, out, 1, 5, *SINKS[sink], *flags)["resumed_rows"] == len(corpus)
    assert files_of(out) == before


@pytest.mark.parametrize("sink", SINKS)
def test_parts_may_all_start_at_once(bucket, source, corpus, sink):
    line = ("convert", source, "-o", bucket.url("out"), *SINKS[sink], "--part")
    with contextlib.ExitStack() as stack:
        parts = [stack.enter_context(started(*line, f"{index}/4")) for index in range(4)]
        assert [(it.stderr.read(), it.wait()) for it in parts] == [("", 0)] * 4
    assert_same(sm.read(bucket.url("out")), corpus)
    assert not any(name.startswith("_shardmill") for name in bucket.names("out"))


@pytest.mark.parametrize(
    ("sink", "stuck"), [("mds", "00001-.*/shard.00003"), ("parts", "1-000003")]
)
def test_killed_part_goes_on_when_it_is_run_again(s3, source, out, sink, stuck):
    for index in range(2):
        part(source, out, index, 2, *SINKS[sink])
    hold, line = Hold(), ("convert", source, "-o", s3.url("out"), *SINKS[sink], "--part", "1/2")
    s3.proxy.inject(hold, method="PUT", path=stuck)
    with started(*line) as process:
        has_progress = lambda: any(name.endswith("-00000") for name in s3.names("out"))  # noqa: E731
        wait_until(lambda: hold.arrived.is_set() and has_progress(), process)
    assert part(source, s3.url("out"), 0, 2, *SINKS[sink])["missing_parts"] == [1]
    assert part(source, s3.url("out"), 1, 2, *SINKS[sink])["resumed_rows"] > 0
    found, expected = s3.files("out"), files_of(out)
    assert shards_of(found) == shards_of(expected) if sink == "mds" else found == expected


@pytest.mark.parametrize("write", ["write_mds", "write_csv"])
def test_empty_parts_are_fine(tmp_path, out, write):
    dataset = sm.read(parquet_file(tmp_path, {"id": [1, 2]}))
    how = {"max_file_size": "1MiB"} if write == "write_csv" else {}
    reports = [getattr(dataset, write)(out, part=(index, 9), **how) for index in range(9)]
    assert [it.missing_parts for it in reports[-3:]] == [(7, 8), (8,), ()]
    assert_same(sm.read(out), pa.table({"id": [1, 2]}))


def test_parts_without_any_row_make_an_empty_folder_and_no_dataset(source, tmp_path):
    dataset = sm.read(source).select("id").limit(0)
    for index in range(2):
        dataset.write_csv(tmp_path / "csv", max_file_size="1MiB", part=(index, 2))
    assert list(files_of(tmp_path / "csv").values())[1:] == [b"id\n"]
    dataset.write_mds(tmp_path / "mds", part=(0, 2))
    with pytest.raises(ValueError, match="no rows"):
        dataset.write_mds(tmp_path / "mds", part=(1, 2))
    assert files_of(tmp_path / "mds") == {}


def test_all_parts_have_one_schema_and_one_set_of_encodings(tmp_path, out):
    (tmp_path / "in").mkdir()
    rows = [{"n": 1, "note": "a"}] * 50 + [{"n": 1.5, "note": None}] * 50
    for number in range(2):
        lines = map(json.dumps, rows[50 * number :][:50])
        (tmp_path / "in" / f"{number}.jsonl").write_text("\n".join(lines))
    for index in (1, 0):
        part(tmp_path / "in", out, index, 2)
    assert [it["column_encodings"] for it in index_of(out)["shards"]] == [["float64", "json"]] * 2
    assert reference.plain(reference.read(out)) == rows


def test_versioned_code_is_run_once_for_each_row_after_planning(tmp_path, out):
    seen, table = [], pa.table({"id": range(3000)})
    dataset = sm.read(write_parts(table, tmp_path / "in"))
    dataset = dataset.map_batches(lambda it: seen.extend(it["id"]) or it, version="1")
    dataset.write_mds(out, part=(2, 3))
    seen.clear()
    dataset.write_mds(out, part=(0, 3))
    assert sorted(seen) == list(range(1000))
    dataset.write_mds(out, part=(1, 3))
    assert_same(sm.read(out), table)


def test_old_dataset_stays_until_the_last_part_overwrites_it(source, corpus, tmp_path, out):
    convert(parquet_file(tmp_path, {"old": [1]}), out)
    assert "--overwrite" in failure("convert", source, "-o", out, "--part", "0/2")
    part(source, out, 0, 2, "--overwrite")
    info = run("info", out)
    assert "1 row" in info.stdout and "part 1 is missing" in info.stderr
    part(source, out, 1, 2, "--overwrite")
    assert_same(sm.read(out), corpus)
    assert len(shards_of(files_of(out))) == 2


def test_a_part_of_another_job_is_refused_and_a_failed_one_costs_the_others_nothing(tmp_path, out):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/0.jsonl").write_text('{"id": 1}\n' * 9)
    (tmp_path / "in/1.jsonl").write_text('{"id": 2}\n' * 8 + '{"id": 3,\n')
    part(tmp_path / "in", out, 0, 2, "--nulls", "error", "--schema", "id=int64")
    before, line = files_of(out), ("convert", tmp_path / "in", "-o", out, "--schema", "id=int64")
    assert "another job" in failure(*line, "--nulls", "error", "--part", "1/3")
    assert "--overwrite" in failure(*line, "--nulls", "error")
    assert "1.jsonl" in failure(*line, "--nulls", "error", "--part", "1/2")
    assert files_of(out) == before
    run("clean", out)
    assert files_of(out) == {}


def test_a_lost_shard_names_the_part_to_run_again(source, corpus, out):
    part(source, out, 0, 2)
    next(out.glob("part-00000-*/shard.*")).unlink()
    assert "run part 0 again" in failure("convert", source, "-o", out, "--part", "1/2")
    assert part(source, out, 0, 2)["rows"] == len(corpus)


def test_many_missing_parts_are_shown_as_ranges(source, out):
    said = run("convert", source, "-o", out, "--part", "7/100").stdout
    assert "part 7 of 100" in said and "parts 0-6,8-99 are" in said


@pytest.mark.parametrize("text", ["8/8", "1", "-1/2", "0/0", "a/b", "0/1000000000"])
def test_a_wrong_part_is_refused(source, out, text):
    run("convert", source, "-o", out, f"--part={text}", status=2)
    assert not out.exists()


@pytest.mark.parametrize("given", [(2, 2), (-1, 2), (0, 0), 3, "0/2", (0.5, 2)])
def test_a_wrong_part_is_refused_in_python(source, out, given):
    with pytest.raises(ValueError, match="part"):
        sm.read(source).write_mds(out, part=given)


def test_parts_need_a_folder_and_no_cluster(source, out, executor):
    with pytest.raises(ValueError, match="max_file_size="):
        sm.read(source).write_csv(out / "a.csv", part=(0, 2))
    with pytest.raises(ValueError, match="not both"):
        sm.read(source).write_mds(out, part=(0, 2), executor="ray")


def test_a_part_that_differs_says_how_and_warns_before_it_discards_work(source, out):
    convert(source, out, "--part", "0/2", "--overwrite")
    assert "--part has divided into 2" in failure("convert", source, "-o", out, "--part", "1/3")
    other = ("--part", "1/2", "--overwrite", "--limit", 5)
    assert "are discarded" in run("convert", source, "-o", out, *other).stderr
