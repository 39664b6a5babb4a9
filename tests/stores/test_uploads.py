"""Success means that the bytes arrived, and they got there without a scratch disk."""

import os

import pyarrow as pa
import pytest

import shardmill as sm
from tests.support.command import convert, failure, limit_files_to, started, wait_until
from tests.support.folders import files_of, shards_of
from tests.support.servers import FlipByte, Hold, KeepHalf, KeepNothing, LoseReply, Status
from tests.support.tables import assert_same, parquet_file

SMALL = ("--shard-size", "160kB")
LAST = "shard.00003.mds"


@pytest.fixture(scope="module")
def shards(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    convert(source, folder, *SMALL)
    assert max(files_of(folder)) == LAST
    return shards_of(files_of(folder))


def test_damaged_uploads_are_sent_again_and_counted(bucket, source, corpus, shards):
    faults = {"00000": KeepNothing(), "00001": KeepHalf(), "index.json": KeepHalf()}
    # Volumes reports no checksum, so only the index, which is read back, can show a wrong byte.
    if bucket.name != "volumes":
        faults["00002"] = FlipByte()
    rules = [bucket.proxy.inject(fault, path=f"out/.*{name}") for name, fault in faults.items()]
    report = convert(source, bucket.url("out"), *SMALL)
    assert [rule.hits for rule in rules] == [1] * len(faults)
    assert report["retries"] == len(faults)
    assert shards_of(bucket.files("out")) == shards


@pytest.mark.parametrize("fault", [KeepNothing(), FlipByte()], ids=["empty", "flipped"])
def test_damaged_records_and_index_are_sent_again(bucket, source, corpus, fault):
    rules = [bucket.proxy.inject(fault, path=name) for name in ("_shardmill/", "index.json")]
    convert(source, bucket.url("out"))
    assert [rule.hits for rule in rules] == [1, 1]
    assert_same(sm.read_mds(bucket.url("out")), corpus)


def test_throttling_and_lost_replies_are_outlasted(bucket, source, shards):
    faults = {
        "_shardmill/": LoseReply(),
        "00000": Status(429, {"Retry-After": "0"}),
        "00001": Status(503),
        "00002": LoseReply(),
        "index.json": LoseReply(),
    }
    rules = [bucket.proxy.inject(fault, path=f"out/.*{name}") for name, fault in faults.items()]
    convert(source, bucket.url("out"), *SMALL)
    assert [rule.hits for rule in rules] == [1] * len(faults)
    assert shards_of(bucket.files("out")) == shards


@pytest.mark.parametrize("fault", [KeepNothing(), Status(429)], ids=["empty", "429"])
@pytest.mark.parametrize("name", [LAST, "index.json"])
def test_lasting_fault_fails_the_job_and_leaves_no_index(bucket, fault, name):
    bucket.proxy.inject(fault, path=name, times=None)
    # The command would keep trying for most of a minute.
    writer = sm.MDSWriter(out=bucket.url("out"), columns={"x": "int"}, size_limit=1, retry=1)
    with pytest.raises(OSError, match=name), writer:
        for number in range(4):
            writer.write({"x": number})
    assert bucket.names("out") == []
    assert bucket.proxy.open_uploads() == 0


def test_index_waits_for_a_slow_shard_while_the_others_pass_it(bucket, source, shards):
    hold = Hold()
    bucket.proxy.inject(hold, path="shard.00001")
    with started("convert", source, "-o", bucket.url("out"), *SMALL) as process:
        wait_until(lambda: hold.arrived.is_set() and LAST in bucket.names("out"), process)
        assert "index.json" not in bucket.names("out")
        hold.release.set()
        assert process.wait() == 0
    assert shards_of(bucket.files("out")) == shards


def test_large_shard_survives_a_damaged_and_a_refused_request(bucket, tmp_path):
    table = pa.table({"x": [os.urandom(1 << 20) for _ in range(4)] * 18})
    rules = [
        bucket.proxy.inject(fault, path=r"\.mds|/storage/") for fault in (KeepHalf(), Status(503))
    ]
    convert(parquet_file(tmp_path, table), bucket.url("out"), "--shard-size", "128MiB")
    assert [rule.hits for rule in rules] == [1, 1] and bucket.proxy.open_uploads() == 0
    assert_same(sm.read_mds(bucket.url("out")), table)
    bucket.proxy.delete(f"{bucket.prefix}/out/shard.00000.mds")


def test_store_to_store_writes_no_byte_to_any_local_file(bucket, source, shards):
    url = bucket.upload(source, "in")
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    convert(url, bucket.url("out"), *SMALL, preexec_fn=limit_files_to(0), env=env)
    assert shards_of(bucket.files("out")) == shards


def test_disk_that_takes_no_more_fails_the_job_and_leaves_no_part_of_a_shard(source, out):
    message = failure("convert", source, "-o", out, preexec_fn=limit_files_to(100_000))
    assert "shard.00000.mds" in message
    assert all(name.startswith("_shardmill/") for name in files_of(out))
