"""Memory follows the budget, not the data."""

import os

import pyarrow as pa
import pytest

import shardmill as sm
from tests.support.command import peak_mib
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
