"""Folders of parts, and jobs through the user's own code, go on where they were stopped."""

import json
import os
import subprocess
import sys
import threading

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import shardmill as sm
from tests.support.command import convert, failure, run, started, wait_until
from tests.support.folders import files_of, shards_of
from tests.support.servers import Hold, Status
from tests.support.single_files import NAMES
from tests.support.tables import assert_same, write_parts

PARTS = ("--max-file-size", "40kB")
# More than the rows that planning looks at, so that a job can be stopped after it.
FILES, ROWS = 12, 2000


@pytest.mark.parametrize("name", NAMES)
def test_killed_folder_of_parts_resumes_to_the_bytes_of_an_unbroken_run(s3, source, tmp_path, name):
    convert(source, tmp_path / name, *PARTS)
    hold = Hold()
    s3.proxy.inject(hold, method="PUT", path="part-000003")
    with started("convert", source, "-o", s3.url(name), *PARTS) as process:
        wait_until(hold.arrived.is_set, process)
    assert "--resume" in failure("convert", source, "-o", s3.url(name), *PARTS)
    s3.proxy.requests.clear()
    report = convert(source, s3.url(name), *PARTS, "--resume", "--threads", 1)
    assert 0 < report["resumed_rows"] < report["rows"]
    assert not any(r.method == "PUT" and "part-000002" in r.path for r in s3.proxy.requests)
    assert s3.files(name) == files_of(tmp_path / name)
    again = convert(source, s3.url(name), *PARTS, "--resume")
    assert again["resumed_rows"] == again["rows"] == report["rows"]
    assert (again["bytes"], again["files"]) == (report["bytes"], report["files"])


def test_copied_parquet_resumes(s3, tmp_path, out):
    table = pa.table({"id": range(1_000_000)})
    given = write_parts(
        table, tmp_path / "in", parts=2, row_group_size=70_000, compression="snappy"
    )
    flags = ("--to", "parquet", "--max-file-size", "1500kB")
    convert(given, out, *flags)
    copied = pq.read_metadata(out / "part-000000.parquet").row_group(0)
    assert (copied.num_rows, copied.column(0).compression) == (70_000, "SNAPPY")
    s3.proxy.inject(Status(403), method="PUT", path="part-000002")
    assert "--resume" in failure("convert", given, "-o", s3.url("out"), *flags)
    assert convert(given, s3.url("out"), *flags, "--resume")["resumed_rows"] > 0
    assert s3.files("out") == files_of(out)


def test_clean_puts_back_the_parts_that_a_stopped_overwrite_would_replace(bucket, source):
    flags = ("-o", bucket.url("out"), "--to", "csv", *PARTS)
    run("convert", source, *flags, "--limit", 300)
    old = bucket.files("out")
    bucket.proxy.inject(Status(403), path="part-000002-1", times=None)
    message = failure("convert", source, *flags, "--overwrite")
    assert "--resume in place of --overwrite" in message and "clean" in message
    bucket.proxy.clear()
    assert "unfinished" in failure("head", bucket.url("out"))
    run("clean", bucket.url("out"))
    assert bucket.files("out") == old


def test_another_job_is_not_resumed_into_a_folder_of_parts(source, out):
    convert(source, out, "--to", "csv", *PARTS)
    before = files_of(out)
    for other in ("--limit", 5), ("--compression", "gz"):
        message = failure("convert", source, "-o", out, "--to", "csv", *PARTS, "--resume", *other)
        assert "another job" in message
    assert files_of(out) == before


def test_one_file_and_a_folder_over_its_input_say_why_they_cannot_resume(source, out):
    assert (
        "--max-file-size"
        in run("convert", source, "-o", out / "a.csv", "--resume", status=2).stderr
    )
    convert(source, out, "--to", "csv", "--select", "id", *PARTS)
    for given in out, out / "part-000000.csv", out / "*.csv":
        said = run("convert", given, "-o", out, "--to", "csv", *PARTS, "--resume", status=2).stderr
        assert "holds the input" in said


@pytest.fixture
def numbered(tmp_path):
    table = pa.table({"id": range(FILES * ROWS)})
    return write_parts(table, tmp_path / "in", parts=FILES, row_group_size=ROWS)


class Stop(Exception):
    pass


def through(kind, folder, seen, stop_at=None, version="1"):
    """A dataset whose code notes each id that it is given, and drops or multiplies rows."""

    def note(ids):
        if stop_at is not None and ids[-1] >= stop_at:
            raise Stop
        seen.extend(ids)

    def multiply(batch):
        note(batch["id"].tolist())
        for copy in range(3):
            ids = batch["id"][batch["id"] % 3 >= copy]
            yield {"id": ids, "batch_size": np.full(len(ids), len(batch["id"]))}

    def is_kept(batch):
        note(batch["id"].tolist())
        return batch["id"] % 5 > 0

    def read(file):
        ids = pq.read_table(file)["id"].to_pylist()
        note(ids)
        yield from ({"id": ids[start::2]} for start in range(2))

    if kind == "read_files":
        return sm.read_files(folder, read, version=version, threads=1)
    dataset = sm.read(folder, threads=1)
    if kind == "filter":
        return dataset.filter(is_kept, version=version)
    return dataset.map_batches(
        multiply, batch_size={"map": None, "sized": 170}[kind], version=version
    )


SINKS = {
    "mds": lambda dataset, out, **how: dataset.write_mds(out, shard_size=16_000, **how),
    "parquet": lambda dataset, out, **how: dataset.write_parquet(out, max_file_size=8000, **how),
}


def stored(out):
    files = files_of(out)
    return shards_of(files) if "index.json" in files else files


@pytest.mark.parametrize("sink", SINKS)
@pytest.mark.parametrize("kind", ["map", "sized", "filter", "read_files"])
def test_finished_work_of_versioned_code_is_not_done_again(numbered, tmp_path, out, kind, sink):
    write, seen = SINKS[sink], []
    write(through(kind, numbered, []), tmp_path / "unbroken")
    with pytest.raises(Stop) as caught:
        write(through(kind, numbered, [], stop_at=(FILES - 1) * ROWS), out)
    assert "resume=True" in " ".join(caught.value.__notes__)
    report = write(through(kind, numbered, seen), out, resume=True)
    assert 0 < report.resumed_rows < report.rows
    assert min(seen) >= FILES * ROWS // 2 and len(set(seen)) == len(seen)
    assert stored(out) == stored(tmp_path / "unbroken")

    seen.clear()
    assert write(through(kind, numbered, seen), out, resume=True).resumed_rows == report.rows
    assert seen == []
    with pytest.raises(FileExistsError, match="another job"):
        write(through(kind, numbered, seen, version="2"), out, resume=True)


def test_a_class_is_given_its_earlier_rows_again_and_says_so(numbered, tmp_path, out):
    def counter(stop_at):
        class Counter:
            total = 0

            def __call__(self, batch):
                self.total += len(batch["id"])
                if self.total > stop_at:
                    raise Stop
                return {"total": np.full(len(batch["id"]), self.total)}

            def flush(self):
                return {"total": [-1]}

        return sm.read(numbered).map_batches(Counter, version="1")

    SINKS["mds"](counter(np.inf), tmp_path / "unbroken")
    with pytest.raises(Stop):
        SINKS["mds"](counter((FILES - 1) * ROWS), out)
    with pytest.warns(sm.ShardmillWarning, match="earlier rows again"):
        assert SINKS["mds"](counter(np.inf), out, resume=True).resumed_rows > 0
    assert stored(out) == stored(tmp_path / "unbroken")


class Distinct:
    def __init__(self):
        self.seen = set()

    def __call__(self, batch):
        new = set(batch["id"].tolist()) - self.seen
        self.seen |= new
        return {"id": np.array(sorted(new), "int64")}


def test_an_object_with_a_version_starts_each_pass_as_it_was_given(numbered, out):
    distinct = Distinct()
    dataset = sm.read(numbered).map_batches(distinct, version="1")
    for index in 1, 0:
        report = dataset.write_mds(out, part=(index, 2))
    assert report.rows == dataset.count() == FILES * ROWS and not distinct.seen
    distinct.lock = threading.Lock()
    with pytest.raises(ValueError, match="copy of the Distinct object.*pass its class"):
        dataset.count()


def test_code_without_a_version_is_neither_resumed_nor_told_to(numbered, out):
    dataset = through("map", numbered, [], version=None)
    for how in {"resume": True}, {"part": (0, 2)}:
        with pytest.raises(ValueError, match="version="):
            dataset.write_mds(out, **how)
    with pytest.raises(ValueError, match="needs input files"):
        sm.from_arrow(pa.table({"id": [1]})).write_mds(out, resume=True)
    with pytest.raises(Stop) as caught:
        SINKS["mds"](through("map", numbered, [], (FILES - 1) * ROWS, None), out)
    assert "resume" not in " ".join(getattr(caught.value, "__notes__", [])) and not out.exists()


def test_resume_is_offered_only_to_the_job_that_was_stopped(numbered, out):
    with pytest.raises(Stop):
        SINKS["mds"](through("map", numbered, [], (FILES - 1) * ROWS), out)
    for version, offered in ("1", True), ("2", False), (None, False):
        with pytest.raises(FileExistsError) as caught:
            SINKS["mds"](through("map", numbered, [], version=version), out)
        assert ("resume=True" in str(caught.value)) == offered


@pytest.mark.parametrize("version", ["", 3, b"1"])
def test_version_must_be_text(numbered, version):
    with pytest.raises(ValueError, match="version"):
        sm.read(numbered).map_batches(dict, version=version)


def test_an_expression_needs_no_version_and_is_part_of_the_job(numbered, out):
    def write(ids):
        return sm.read(numbered).filter(pc.field("id").isin(ids)).write_mds(out, resume=True)

    assert write(range(100)).rows == write(range(100)).resumed_rows == 100
    with pytest.raises(FileExistsError, match="another job"):
        write([*range(50), 500, *range(51, 100)])


def test_the_order_of_a_set_makes_no_other_job(tmp_path, out):
    words = write_parts(pa.table({"word": list("abcdefgh")}), tmp_path / "in")
    program = (
        "import sys, pyarrow.compute as pc, shardmill as sm\n"
        "dataset = sm.read(sys.argv[1]).filter(pc.field('word').isin(set('abcdef')))\n"
        "print(dataset.write_mds(sys.argv[2], resume=True).resumed_rows)"
    )
    command = [sys.executable, "-c", program, words, out]
    said = [subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": n}) for n in "123"]
    assert list(map(int, said)) == [0, 6, 6]


def test_a_job_of_another_format_is_only_cleaned(numbered, out):
    with pytest.raises(Stop):
        SINKS["mds"](through("map", numbered, [], (FILES - 1) * ROWS), out)
    with pytest.raises(FileExistsError, match="another format; run shardmill clean"):
        SINKS["parquet"](sm.read(numbered), out)


def test_bad_rows_are_counted_once_and_resumed_work_is_not(s3, tmp_path):
    lines = [json.dumps({"id": n, "text": "x" * 300}) if n % 100 else "{" for n in range(1, 9001)]
    (tmp_path / "a.jsonl").write_text("\n".join(lines) + "\n")
    dataset = sm.read(tmp_path / "a.jsonl", bad_rows="skip").filter(pc.field("id") > 0)
    s3.proxy.inject(Status(403), method="PUT", path="part-000003")
    with pytest.warns(sm.ShardmillWarning):
        with pytest.raises(PermissionError):
            dataset.write_jsonl(s3.url("out"), max_file_size="500kB")
        report = dataset.write_jsonl(s3.url("out"), max_file_size="500kB", resume=True)
    assert (report.rows, report.skipped_rows) == (8910, 90) and report.resumed_rows > 0


def test_rewritten_shards_without_hashes_make_another_job(tmp_path, out):
    def rewrite(value):
        table = pa.table({"v": [value] * 100})
        sm.from_arrow(table).write_mds(tmp_path / f"{value}", hashes=[])
        (tmp_path / "in").mkdir(exist_ok=True)
        for file in (tmp_path / f"{value}").iterdir():
            file.replace(tmp_path / "in" / file.name)
        return table

    first = rewrite(1)
    convert(tmp_path / "in", out, "--resume")
    rewrite(2)
    assert "another job" in failure("convert", tmp_path / "in", "-o", out, "--resume")
    assert_same(sm.read(out), first)
