"""`MDSWriter` takes the original's arguments, and publishes a whole dataset or none."""

import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import shardmill as sm
from tests.support import reference
from tests.support.folders import files_of, index_of, save, shards_of
from tests.support.servers import Hold, KeepNothing, Status
from tests.support.tables import DOCUMENT_ENCODINGS, documents

COLUMNS = {"id": "int"}


def write(out, ids, **options):
    with sm.MDSWriter(out=out, columns=COLUMNS, **options) as writer:
        for number in ids:
            writer.write({"id": number})
    return writer


def ids_in(folder):
    return [row["id"] for row in reference.read(folder)]


@pytest.mark.parametrize("size_limit", [None, 0, 5000, "100kb", " 0.5 MB ", "9000b", "7000", 1e5])
def test_dataset_and_attributes_equal_the_originals(out, tmp_path, size_limit):
    from streaming import MDSWriter

    rows = reference.document_rows(documents(3000))
    options = {"columns": DOCUMENT_ENCODINGS, "hashes": ["md5", "xxh64"], "size_limit": size_limit}
    with (
        MDSWriter(out=str(tmp_path / "theirs"), **options) as theirs,
        sm.MDSWriter(out=str(out), **options) as ours,
    ):
        for row in rows:
            theirs.write(row)
            ours.write(row)
    assert shards_of(files_of(out)) == shards_of(files_of(tmp_path / "theirs"))
    assert index_of(out)["shards"] == index_of(tmp_path / "theirs")["shards"]
    assert ours.get_config() == theirs.get_config()
    for name in ["column_names", "column_encodings", "column_sizes", "size_limit", "remote"]:
        assert getattr(ours, name) == getattr(theirs, name)
    assert ours.local == str(out)


def test_compressed_dataset_is_read_by_both(out):
    write(out, range(500), compression="zstd:7", hashes=["sha1"], size_limit="1kb")
    rows = [{"id": number} for number in range(500)]
    assert reference.read(out, validate_hash="sha1") == rows
    assert list(sm.read_mds(out).iter_rows()) == rows


@pytest.mark.parametrize(
    ("options", "builtin"),
    [
        ({"columns": {"id": "integer"}}, TypeError),
        ({"compression": "zstd:99"}, ValueError),
        ({"hashes": ["xxh64", "md5"]}, ValueError),
        ({"hashes": ["crc"]}, ValueError),
        ({"size_limit": "lots"}, ValueError),
        ({"size_limit": -1}, ValueError),
        ({"size_limit": "4gb"}, ValueError),
        ({"max_workers": 0}, ValueError),
        ({"overwrite": True}, ValueError),
        ({"out": "nowhere://bucket/x"}, ValueError),
        ({"out": ("a", "b", "c")}, ValueError),
    ],
    ids=str,
)
def test_bad_argument_raises_what_the_original_raises(out, tmp_path, options, builtin):
    from streaming import MDSWriter

    with pytest.raises(builtin):
        MDSWriter(**{"out": str(tmp_path / "theirs"), "columns": COLUMNS, **options})
    with pytest.raises(builtin) as caught:
        sm.MDSWriter(**{"out": out, "columns": COLUMNS, **options})
    assert isinstance(caught.value, sm.ShardmillError) and not out.exists()


def fail_after_some_shards(out, **options):
    with (
        pytest.raises(ZeroDivisionError),
        sm.MDSWriter(out=out, columns={"x": "bytes"}, size_limit="1mb", **options) as writer,
    ):
        for _ in range(10):
            writer.write({"x": bytes(600_000)})
        raise ZeroDivisionError
    return writer


def test_exception_leaves_nothing_and_cannot_be_finished_away(out):
    writer = fail_after_some_shards(out)
    with pytest.raises(sm.ShardmillError, match="exception"):
        writer.finish()
    assert files_of(out) == {}


def test_first_sample_over_the_limit_makes_no_empty_shard(out):
    write(out, range(2), size_limit=1)
    assert [shard["samples"] for shard in index_of(out)["shards"]] == [1, 1]


def test_no_rows_give_an_empty_index_and_a_warning(out):
    with pytest.warns(UserWarning, match="no rows"):
        write(out, [])
    assert index_of(out)["shards"] == []


def test_finish_may_be_repeated_but_not_followed_by_a_write(out):
    writer = write(out, [1])
    writer.finish()
    with pytest.raises(ValueError, match="finished"):
        writer.write({"id": 2})
    assert ids_in(out) == [1]


def test_existing_dataset_is_replaced_only_with_exist_ok_and_only_at_the_end(out):
    write(out, [1])
    before = files_of(save({"notes.txt": b"mine"}, out))
    with pytest.raises(FileExistsError, match="exist_ok"):
        write(out, [2])
    fail_after_some_shards(out, exist_ok=True)
    assert files_of(out) == before
    with sm.MDSWriter(out=out, columns=COLUMNS, exist_ok=True) as writer:
        writer.write({"id": 3})
        assert ids_in(out) == [1]
    assert ids_in(out) == [3] and (out / "notes.txt").read_bytes() == b"mine"


def test_threads_may_share_a_writer(out):
    columns = {"id": "int", "x": "bytes"}
    with sm.MDSWriter(out=out, columns=columns, size_limit="1mb") as writer:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(writer.write, ({"id": n, "x": bytes(9000)} for n in range(2000))))
        assert not (out / "index.json").exists()
    assert sorted(ids_in(out)) == list(range(2000))


def run_script(out, ending):
    script = f"""
import os, sys, shardmill
writer = shardmill.MDSWriter(out=sys.argv[1], columns={{"x": "bytes"}}, size_limit="1mb")
for _ in range(10):
    writer.write({{"x": bytes(600_000)}})
{ending}
"""
    line = [sys.executable, "-c", script, str(out)]
    return subprocess.run(line, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("ending", ["", "del writer", "raise SystemExit"])
def test_unfinished_writer_warns_cleans_up_and_lets_python_exit(out, ending):
    done = run_script(out, ending)
    assert done.returncode == 0 and "not finished" in done.stderr
    assert files_of(out) == {}


def test_forked_child_cannot_use_or_spoil_its_parents_writer(out):
    ending = """
if os.fork() == 0:
    try:
        writer.write({"x": b""})
    except ValueError as error:
        print(error)
    with shardmill.MDSWriter(out=sys.argv[1] + "-child", columns={"x": "int"}) as own:
        own.write({"x": 1})
    sys.exit()
os.wait()
writer.finish()
"""
    done = run_script(out, ending)
    assert done.returncode == 0 and "merge_index" in done.stdout
    assert sm.read_mds(out).count() == 10 and sm.read_mds(f"{out}-child").count() == 1
    assert len(shards_of(files_of(out))) == 10


def test_remote_destination_gets_the_same_shards(bucket, out):
    write(out, range(500), size_limit="2kb")
    writer = write(bucket.url("out"), range(500), size_limit="2kb", max_workers=2)
    assert shards_of(bucket.files("out")) == shards_of(files_of(out))
    assert (writer.local, writer.remote) == (None, bucket.url("out"))


def test_pair_keeps_a_local_copy_only_when_asked(s3, out):
    write((out, s3.url("first")), range(500), size_limit="2kb")
    assert not out.exists() and len(shards_of(s3.files("first"))) > 1
    write((out, s3.url("second")), range(500), size_limit="2kb", keep_local=True)
    assert files_of(out) == s3.files("second")


def test_local_half_of_a_pair_is_not_written_over(s3, out):
    write(out, [1])
    with pytest.raises(FileExistsError, match="exist_ok"):
        write((out, s3.url("out")), [2], keep_local=True)
    assert ids_in(out) == [1] and s3.names("out") == []


def test_signal_handler_that_uses_a_waiting_writer_gets_an_error_and_no_deadlock(s3):
    hold = Hold()
    writer = sm.MDSWriter(out=s3.url("out"), columns=COLUMNS)
    writer.write({"id": 1})
    s3.proxy.inject(hold, path=r"\.mds")
    former = signal.signal(signal.SIGUSR1, lambda *_: writer.finish())
    with ThreadPoolExecutor() as pool, pytest.raises(ValueError, match="signal handler"):
        pool.submit(lambda: hold.arrived.wait() and signal.raise_signal(signal.SIGUSR1))
        writer.finish()
    signal.signal(signal.SIGUSR1, former)
    assert s3.names("out") == []


def test_keep_local_without_a_folder_makes_one(s3):
    local = Path(write(s3.url("out"), [1], keep_local=True).local)
    try:
        assert files_of(local) == s3.files("out") and ids_in(local) == [1]
    finally:
        shutil.rmtree(local)


def test_storage_options_reach_the_store(s3, monkeypatch):
    for name in ("S3_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    write(s3.url("out"), [1], storage_options=s3.proxy.options)
    assert s3.names("out") == ["index.json", "shard.00000.mds"]


def test_retry_counts_the_uploads_after_the_first(s3):
    rule = s3.proxy.inject(KeepNothing(), path=r"\.mds", times=None)
    with pytest.raises(OSError, match="shard.00000.mds"):
        write(s3.url("out"), [1], retry=1)
    assert rule.hits == 2 and s3.names("out") == []


def test_failed_upload_is_raised_again_by_every_later_call(s3):
    s3.proxy.inject(Status(403), path=r"shard\.00000", times=None)
    writer = sm.MDSWriter(out=s3.url("out"), columns={"x": "bytes"}, size_limit="1mb")
    with pytest.raises(PermissionError):
        for _ in range(10_000):
            writer.write({"x": bytes(600_000)})
    s3.proxy.clear()
    for call in (lambda: writer.write({"x": b""}), writer.finish):
        with pytest.raises(PermissionError):
            call()
    assert s3.names("out") == []


def test_long_texts_are_written_exactly_and_take_no_more_memory_afterwards(tmp_path):
    texts = [letter * length for letter in "aé漢🙂" for length in (255, 256, 5000)]
    sizes = [sys.getsizeof(text) for text in texts if len(text) == 5000]
    with sm.MDSWriter(out=tmp_path, columns={"text": "str"}) as writer:
        for text in texts:
            writer.write({"text": text})
        with pytest.raises(ValueError, match="text"):
            writer.write({"text": "a" * 5000 + "\ud800"})
    assert [row["text"] for row in reference.read(tmp_path)] == texts
    assert [sys.getsizeof(text) for text in texts if len(text) == 5000] == sizes
