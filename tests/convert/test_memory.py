"""Memory follows the budget, not the data."""

import json
import os
import shutil

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill as sm
from tests.support.command import convert, peak_mib, run, started, wait_until
from tests.support.folders import index_of
from tests.support.servers import Throttle
from tests.support.tables import parquet_file

BUDGET = 96
FLAGS = ("--memory", f"{BUDGET}MiB", "--shard-size", "8MiB", "--threads", 2)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """One row group that decodes to 400 MB."""
    rows = pa.array([os.urandom(50).hex() * 100 for _ in range(100)])
    table = {"text": pa.chunked_array([rows] * 400)}
    options = {"use_dictionary": False, "write_batch_size": 100, "compression": "zstd"}
    return parquet_file(tmp_path_factory.mktemp("large"), table, **options)


def test_large_row_group_converts_and_reads_back_within_the_budget(large, out, tmp_path):
    flags = (*FLAGS, "--compression", "zstd")
    assert peak_mib("convert", large, "-o", out, *flags) < BUDGET + 64
    assert peak_mib("convert", out, "-o", tmp_path / "again", *flags) < BUDGET + 64
    assert sm.read_mds(tmp_path / "again").count() == 40_000


def test_a_shuffle_of_many_times_the_budget_stays_within_it(large, out, tmp_path):
    flags = ("--memory", "32MiB", "--shard-size", "2MiB", "--threads", 2, "--compression", "zstd")
    plain = peak_mib("convert", large, "-o", tmp_path / "plain", *flags)
    assert peak_mib("convert", large, "-o", out, "--shuffle", *flags) < plain + 32
    assert sm.read_mds(out).count() == 40_000


def test_slow_store_slows_the_reader(large, open_bucket):
    store = open_bucket("gcs")
    store.proxy.inject(Throttle(8 << 20), path=r"\.mds", times=None)
    assert peak_mib("convert", large, "-o", store.url("out"), *FLAGS) < BUDGET + 64
    for name in store.names("out"):
        store.proxy.delete(f"{store.prefix}/out/{name}")


@pytest.fixture(scope="module", params=["file", "stream"])
def wide_ipc(request, tmp_path_factory):
    """400 MB, nearly all of it in a column that is not selected."""
    rows = pa.record_batch({"id": range(100), "blob": [bytes(10_000)] * 100})
    path = tmp_path_factory.mktemp("ipc") / "data.arrow"
    with getattr(pa.ipc, f"new_{request.param}")(path, rows.schema) as writer:
        for _ in range(400):
            writer.write(rows)
    yield path
    path.unlink()


def test_selected_column_does_not_keep_its_whole_batch_alive(wide_ipc, tmp_path):
    out = tmp_path / "ids.parquet"
    flags = ("--select", "id", "--memory", f"{BUDGET}MiB", "--threads", 2)
    assert peak_mib("convert", wide_ipc, "-o", out, *flags) < BUDGET + 64
    assert sm.read(out).count() == 40_000


@pytest.mark.parametrize("compression", ["none", "zstd", "snappy", "gz:1"])
def test_a_shard_larger_than_the_budget_is_the_same_shard(large, out, tmp_path, compression):
    flags = ("--shard-size", "300MiB", "--threads", 2, "--compression", compression)
    flags += ("--hash", "xxh3_64", "--hash", "sha1")
    assert peak_mib("convert", large, "-o", out, "--memory", "64MiB", *flags) < 64 + 64
    convert(large, tmp_path / "held", "--memory", "2GiB", *flags)
    shards = index_of(out)["shards"]
    assert len(shards) == 2 and shards == index_of(tmp_path / "held")["shards"]
    assert sorted(os.listdir(out)) == sorted(os.listdir(tmp_path / "held"))
    run("verify", out)
    for folder in (out, tmp_path / "held"):
        shutil.rmtree(folder)


def test_a_job_that_was_killed_inside_a_large_shard_leaves_nothing_once_resumed(large, out):
    flags = ("--shard-size", "150MiB", "--memory", "48MiB", "--threads", 2)
    with started("convert", large, "-o", out, *flags) as process:
        wait_until(lambda: any(out.glob("_shardmill/spill-*")), process)
    assert convert(large, out, "--resume", *flags)["rows"] == 40_000
    assert sorted(os.listdir(out)) == ["index.json", *(f"shard.0000{n}.mds" for n in range(3))]
    run("verify", out)
    shutil.rmtree(out)


def test_a_remote_shard_must_fit_the_budget(large, s3):
    flags = ("--shard-size", "300MiB", "--memory", "64MiB")
    assert "316MiB or more" in run("convert", large, "-o", s3.url("out"), *flags, status=2).stderr


@pytest.mark.parametrize("name", ["row.jsonl", "row.parquet"])
def test_one_huge_row_adds_under_three_times_its_size_on_its_way_to_parquet(tmp_path, name):
    mib = 150
    table = pa.table({"text": ["short", os.urandom(mib << 19).hex(), None], "id": [1, 2, 3]})
    if name.endswith("jsonl"):
        (tmp_path / name).write_text("\n".join(map(json.dumps, table.to_pylist())))
    else:
        parquet_file(tmp_path, table, name)
    out, flags = tmp_path / "out.parquet", ("--compression", "zstd")
    small = parquet_file(tmp_path, table[:1], "small.parquet")
    usual = peak_mib("convert", small, "-o", tmp_path / "usual.parquet", *flags)
    assert peak_mib("convert", tmp_path / name, "-o", out, *flags) < usual + 3 * mib
    for read in (pq.read_table, lambda file: pa.table(sm.read(file))):
        assert read(out).equals(table)
    assert pl.read_parquet(out)["text"].to_list() == table["text"].to_pylist()
