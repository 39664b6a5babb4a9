"""A file is replaced whole or not at all, and a folder of parts is complete or says it is not."""

import json
import os
import signal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill as sm
from tests.support.command import convert, failure, limit_files_to, started, wait_until
from tests.support.folders import files_of, save
from tests.support.servers import (
    FaultProxy,
    FlipByte,
    GcsMock,
    Hold,
    KeepHalf,
    KeepNothing,
    LoseReply,
    Status,
)
from tests.support.single_files import NAMES, ids_in
from tests.support.tables import assert_same, parquet_file

PARTS = ("--to", "parquet", "--max-file-size", "100kB")
CONTENT = r"all\.parquet|/storage/"


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Enough for a multipart upload."""
    table = {"x": [os.urandom(1 << 20) for _ in range(18)]}
    return parquet_file(tmp_path_factory.mktemp("large"), table)


def failing_at_the_end(table):
    def batches():
        yield from table.to_batches(100) * 20
        raise RuntimeError("the last row is bad")

    return sm.from_arrow(pa.RecordBatchReader.from_batches(table.schema, batches()))


def test_existing_file_is_refused_without_overwrite(source, out):
    save({"a.csv": b"old"}, out)
    assert "--overwrite" in failure("convert", source, "-o", out / "a.csv")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        sm.read(source).write_csv(out / "a.csv")
    assert files_of(out) == {"a.csv": b"old"}


@pytest.mark.parametrize("kind", ["parquet", "csv", "jsonl", "ipc"])
def test_bad_last_row_leaves_the_old_file_and_no_other(corpus, out, kind):
    save({"a": b"old"}, out)
    with pytest.raises(RuntimeError, match="last row"):
        getattr(failing_at_the_end(corpus), f"write_{kind}")(out / "a", overwrite=True)
    assert files_of(out) == {"a": b"old"}


def test_full_disk_leaves_the_old_file_and_no_other(large, out):
    save({"a.parquet": b"old"}, out)
    flags = ("-o", out / "a.parquet", "--overwrite")
    assert "a.parquet" in failure("convert", large, *flags, preexec_fn=limit_files_to(3 << 20))
    assert files_of(out) == {"a.parquet": b"old"}


@pytest.mark.parametrize("given", ["a.parquet", "link.parquet", "a*.parquet"])
def test_output_that_is_an_input_is_replaced_only_after_it_is_read(corpus, tmp_path, given):
    file = parquet_file(tmp_path, corpus, "a.parquet")
    (tmp_path / "link.parquet").symlink_to(file)
    convert(tmp_path / given, file, "--overwrite", "--compression", "gz")
    assert_same(pq.read_table(file), corpus)


@pytest.mark.parametrize("size", ["small", "large"])
def test_damaged_refused_and_unanswered_uploads_are_outlasted(
    bucket, source, large, tmp_path, size
):
    given = {"small": source, "large": large}[size]
    convert(given, tmp_path / "all.parquet")
    # Volumes reports no checksum, so a wrong byte in a large file goes unseen there.
    faults = [
        KeepNothing(),
        KeepHalf(),
        Status(503),
        Status(429, {"Retry-After": "0"}),
        LoseReply(),
    ]
    faults[:0] = [FlipByte()] * (bucket.name != "volumes")
    rules = [bucket.proxy.inject(fault, path=CONTENT) for fault in faults]
    assert convert(given, bucket.url("out/all.parquet"))["retries"] > 0
    assert [rule.hits for rule in rules] == [1] * len(faults)
    assert bucket.files("out") == files_of(tmp_path) and bucket.proxy.open_uploads() == 0
    bucket.proxy.delete(f"{bucket.prefix}/out/all.parquet")


def test_damage_and_then_refusal_fail_the_job_and_leave_the_old_file(bucket, large):
    bucket.put("out/all.parquet", b"old")
    bucket.proxy.inject(KeepNothing(), path=CONTENT)
    bucket.proxy.inject(Status(403), path=CONTENT, times=None)
    flags = ("-o", bucket.url("out/all.parquet"), "--overwrite")
    assert "all.parquet" in failure("convert", large, *flags)
    assert bucket.files("out") == {"all.parquet": b"old"}
    assert bucket.proxy.open_uploads() == 0


def test_store_to_store_writes_no_byte_to_any_local_file(s3, large):
    url = s3.upload(large.parent, "in")
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    convert(url, s3.url("out/all.parquet"), preexec_fn=limit_files_to(0), env=env)
    assert_same(sm.read(s3.url("out/all.parquet")), pq.read_table(large))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_stopped_upload_leaves_the_old_file(large, stop):
    # A server of its own, because a kill leaves an upload open.
    with GcsMock() as server, FaultProxy(server) as proxy:
        hold, env = Hold(), {**os.environ, **proxy.env}
        proxy.put("all.parquet", b"old")
        proxy.inject(hold, path="partNumber=3")
        flags = ("-o", proxy.url("all.parquet"), "--overwrite")
        with started("convert", large, *flags, env=env) as process:
            wait_until(hold.arrived.is_set, process)
            process.send_signal(stop)
            outcome = process.wait(), proxy.open_uploads()
        assert proxy.get("all.parquet") == b"old"
    assert outcome == ((130, 0) if stop == signal.SIGINT else (-stop, 1))


@pytest.mark.parametrize("kind", ["parquet", "csv", "jsonl", "ipc"])
def test_staged_pieces_join_in_order_past_empty_tasks(executor, source, corpus, out, kind):
    name = f"all.{kind}".replace("ipc", "arrow")
    dataset = sm.read(source).filter(lambda batch: batch["id"] >= 500)
    getattr(dataset, f"write_{kind}")(out / name, executor="ray")
    assert os.listdir(out) == [name] and ids_in(out / name) == list(range(500, len(corpus)))


@pytest.mark.parametrize("kept", [slice(0), slice(-1), slice(1, None)], ids=str)
def test_damaged_staged_file_leaves_the_old_file_and_no_other(executor, source, out, kept):
    def damage():
        (staged,) = out.glob("_shardmill-*/part-00001-*/staged")
        staged.write_bytes(staged.read_bytes()[kept])

    executor.afterwards = damage
    save({"a.csv": b"old"}, out)
    with pytest.raises(sm.ShardmillError, match="staged"):
        sm.read(source).write_csv(out / "a.csv", overwrite=True, executor="ray")
    assert files_of(out) == {"a.csv": b"old"}


@pytest.mark.parametrize("name", NAMES)
def test_parts_are_ordered_and_none_passes_the_limit(source, corpus, tmp_path, name):
    folder = tmp_path / name
    report = convert(source, folder, "--max-file-size", "40kB")
    success, *parts = sorted(folder.iterdir())
    assert success.name == "_SUCCESS" and parts[1].name == name.replace("all", "part-000001")
    assert [id for part in parts for id in ids_in(part)] == list(range(len(corpus)))
    sizes = [part.stat().st_size for part in parts]
    assert max(sizes) <= 40 << 10 and min(sizes[:-1]) > 20 << 10
    assert (report["files"], report["bytes"]) == (len(parts), sum(sizes))


def test_row_above_the_limit_gets_a_part_of_its_own_and_a_warning(out):
    dataset = sm.from_arrow(pa.table({"x": ["a", "b" * 9000, "c"]}))
    with pytest.warns(sm.ShardmillWarning, match="max_file_size="):
        assert dataset.write_csv(out, max_file_size="4kB").files == 3


def test_overwritten_folder_holds_only_the_new_parts_even_if_it_was_the_input(source, corpus, out):
    convert(source, out, *PARTS)
    save({"README.md": b"mine"}, out)
    assert "--overwrite" in failure("convert", source, "-o", out, *PARTS)
    convert(out / "*.parquet", out, *PARTS, "--overwrite", "--limit", 10)
    assert list(files_of(out)) == ["README.md", "_SUCCESS", "part-000000-1.parquet"]
    assert_same(pq.read_table(out / "part-000000-1.parquet"), corpus[:10])


@pytest.mark.parametrize("name", ["_SUCCESS", "part-000000.parquet"])
def test_folder_of_another_tool_is_never_cleared(source, out, name):
    save({name: b""}, out)
    assert "did not write" in failure("convert", source, "-o", out, *PARTS, "--overwrite")
    assert files_of(out) == {name: b""}


def test_failed_overwrite_puts_the_folder_back(source, corpus, out):
    convert(source, out, *PARTS)
    before = files_of(out)
    with pytest.raises(RuntimeError, match="last row"):
        failing_at_the_end(corpus).write_csv(out, max_file_size="1MiB", overwrite=True)
    assert files_of(out) == before


@pytest.mark.parametrize("rival", ["write_csv", "write_jsonl"])
def test_parts_that_another_job_wrote_during_planning_stay_whole(out, rival):
    table, theirs = pa.table({"id": [1]}), {}

    def after_the_rival(batch):
        getattr(sm.from_arrow(table), rival)(out, max_file_size="1MiB")
        theirs.update(files_of(out))
        return batch

    with pytest.raises(FileExistsError, match="meanwhile"):
        sm.from_arrow(table).map_batches(after_the_rival).write_csv(out, max_file_size="1MiB")
    assert files_of(out) == theirs


def test_part_that_a_dying_job_adds_during_planning_is_replaced_too(out):
    record = {"shardmill": 1, "generations": [{"number": 0, "extension": "csv", "parts": None}]}
    save({"_UNFINISHED": json.dumps(record).encode()}, out)

    def after_a_late_part(batch):
        save({"part-000000.csv": b"id\n1\n"}, out)
        return batch

    dataset = sm.from_arrow(pa.table({"id": [1]})).map_batches(after_a_late_part)
    dataset.write_csv(out, max_file_size="1MiB", overwrite=True)
    assert list(files_of(out)) == ["_SUCCESS", "part-000000-1.csv"]


def test_killed_overwrite_is_not_complete_and_the_next_one_tidies_up(bucket, source, corpus):
    convert(source, bucket.url("out"), *PARTS)
    old, hold = bucket.files("out"), Hold()
    bucket.proxy.inject(hold, path="part-000002-1")
    with started("convert", source, "-o", bucket.url("out"), *PARTS, "--overwrite") as process:
        wait_until(hold.arrived.is_set, process)
    mixed = bucket.files("out")
    assert [name for name in old if mixed.get(name) != old[name]] == ["_SUCCESS"]
    assert "_SUCCESS" not in mixed
    with pytest.raises(ValueError, match="unfinished"):
        sm.read(bucket.url("out"))
    convert(source, bucket.url("out"), *PARTS, "--overwrite")
    assert len(bucket.names("out")) == len(old)
    assert_same(sm.read(bucket.url("out")), corpus)
