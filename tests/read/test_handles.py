"""Pickled datasets, their parts, and other processes."""

import itertools
import os
import pickle
import random
import shutil
import subprocess
import sys

import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch

import shardmill as sm
from tests.support.paths import FIXTURES
from tests.support.tables import parquet_file, write_parts

ALL = list(range(1200))


def ids(dataset):
    return [row["id"] for row in dataset.iter_rows()]


def again(dataset):
    pickled = pickle.dumps(dataset)
    assert len(pickled) <= 4096
    return pickle.loads(pickled)


def linked(folder, count):
    """So many files of one row, by hard links."""
    for number in range(count):
        group = folder / f"{number // 1000:04}"
        if number % 1000 == 0:
            group.mkdir(parents=True)
            first = parquet_file(group, pa.table({"id": [0]}), "part-000.parquet")
        else:
            os.link(first, group / f"part-{number % 1000:03}.parquet")
    return folder


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDMILL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def many(tmp_path):
    return linked(tmp_path / "many", 300)


def paths_in(folder):
    return sorted(map(str, folder.rglob("*.parquet")))


@pytest.mark.parametrize("named", ["by folder", "by list"])
def test_a_handle_is_small_and_knows_every_file(many, cache, named):
    paths = paths_in(many)[:: 1 if named == "by folder" else -1]
    dataset = sm.read(many if named == "by folder" else paths)
    found = again(dataset).input_files()
    assert found == paths and found[-1] == paths[-1] and found[10:20] == paths[10:20]
    assert [path for part in dataset.split(4) for path in again(part).input_files()] == paths
    assert len(list(cache.rglob("*.manifest"))) == 1


def test_lambdas_and_closures_travel(source):
    least = 1190
    dataset = sm.read(source, columns=["id"]).filter(lambda batch: batch["id"] >= least)
    dataset = dataset.filter(pc.field("id") != 1191).map_batches(lambda b: {"id": -b["id"]})
    assert ids(again(again(dataset.limit(2)))) == [-1190, -1192]
    assert ids(again(sm.from_arrow(pa.table({"id": [4]})))) == [4]


def test_another_machine_lists_again_or_names_manifest_dir(many, cache, tmp_path, monkeypatch):
    monkeypatch.chdir(many)
    paths = paths_in(many)
    by_folder, by_list = pickle.dumps(sm.read(".")), pickle.dumps(sm.read(paths))
    shared = pickle.dumps(sm.read(paths, manifest_dir=tmp_path / "shared"))
    monkeypatch.chdir(tmp_path)

    def elsewhere(pickled):
        shutil.rmtree(cache, ignore_errors=True)
        return pickle.loads(pickled).input_files()

    assert elsewhere(by_folder) == elsewhere(shared) == paths
    with pytest.raises(FileNotFoundError, match="cannot reach.*manifest_dir"):
        elsewhere(by_list)
    os.remove(paths[5])
    with pytest.raises(FileNotFoundError, match="changed.*manifest_dir"):
        elsewhere(by_folder)


def test_a_damaged_cache_is_not_believed(many, cache):
    pickled = pickle.dumps(sm.read(many))
    (saved,) = cache.rglob("*.manifest")
    whole = saved.read_bytes()
    for damaged in b"", whole[:-9], whole.replace(b"part-007", b"part-008"):
        saved.unlink()
        saved.write_bytes(damaged)
        assert pickle.loads(pickled).input_files() == paths_in(many)


def test_a_handle_holds_no_credentials_from_the_environment(s3, source):
    pickled = pickle.dumps(sm.read(s3.upload(source, "in")))
    assert os.environ["AWS_SECRET_ACCESS_KEY"].encode() not in pickled
    assert ids(pickle.loads(pickled)) == ALL


def test_an_mds_handle_is_small(source, out, cache):
    sm.read(source).write_mds(out, shard_size="8KiB")
    assert [n for part in sm.read(out).split(3) for n in ids(again(part))] == ALL


def test_version_1_of_handle_and_manifest_opens(tmp_path):
    fixtures = FIXTURES / "handle-1"
    shutil.copytree(
        fixtures / "cache", os.environ["XDG_CACHE_HOME"] + "/shardmill", dirs_exist_ok=True
    )
    dataset = pickle.loads((fixtures / "dataset.pickle").read_bytes())
    assert dataset.input_files() == [f"s3://bucket/in/{n:02}.parquet" for n in range(30)]
    assert "limit(7)" in repr(dataset)


@pytest.mark.parametrize("seed", range(12))
def test_parts_are_disjoint_complete_and_in_order(tmp_path, seed):
    rng = random.Random(seed)
    ends = sorted(rng.choices(range(3000), k=rng.choice([1, 2, 20])))
    for number, (start, end) in enumerate(itertools.pairwise([0, *ends])):
        table = pa.table({"id": pa.array(range(start, end), pa.int64())})
        parquet_file(
            tmp_path, table, f"{number:02}.parquet", row_group_size=rng.choice([7, 10_000])
        )
    dataset = sm.read(tmp_path)
    for variant in dataset, dataset.limit(100), dataset.filter(lambda b: b["id"] % 3 > 0):
        parts = [inner for part in variant.split(rng.randint(1, 9)) for inner in part.split(2)]
        assert [n for part in parts for n in ids(part)] == ids(variant)
        assert sum(part.count() for part in parts) == variant.count()


def test_parts_are_balanced_even_in_one_row_group(tmp_path, corpus):
    for files in 1, 5:
        dataset = sm.read(write_parts(corpus, tmp_path / str(files), files))
        assert all(abs(part.count() - 300) <= 30 for part in dataset.split(4))


def test_a_readers_files_are_never_shared_between_parts(source):
    parts = sm.read_files(source, lambda file: {"id": [file.path]}).split(5)
    assert [n for part in parts for n in ids(part)] == paths_in(source)
    assert all(ids(part) == part.input_files() for part in parts)


class Parts(torch.utils.data.IterableDataset):
    def __init__(self, dataset):
        self.dataset = dataset

    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        part = self.dataset.split(worker.num_workers)[worker.id]
        return part.iter_batches(batch_size=64, batch_format="torch")


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_dataloader_workers_read_after_the_parent_has(s3, source, method):
    # A fork server keeps the environment of the first test that used it.
    files = sm.read(s3.upload(source, "in"), storage_options=s3.proxy.options)
    dataset = files.map_batches(lambda batch: {"id": batch["id"]})
    unfinished = dataset.iter_batches(batch_size=1)
    assert next(unfinished)["id"] == [0] and dataset.schema.names == ["id"]
    loader = torch.utils.data.DataLoader(
        Parts(dataset), batch_size=None, num_workers=2, multiprocessing_context=method, timeout=200
    )
    assert sorted(torch.cat([batch["id"] for batch in loader]).tolist()) == ALL
    assert len(list(unfinished)) == 1199


GROWTH = """
import pickle, sys, psutil, shardmill
def private():
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared
pickled, before = sys.stdin.buffer.read(), private()
files = pickle.loads(pickled).input_files()
print(sum(1 for _ in files), private() - before)
"""


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux tells mapped memory from private")
def test_a_worker_maps_the_manifest_and_does_not_copy_it(tmp_path, cache):
    pickled = pickle.dumps(sm.read(linked(tmp_path / "many", 200_000)))
    done = subprocess.run(
        [sys.executable, "-c", GROWTH], input=pickled, capture_output=True, check=True
    )
    count, growth = map(int, done.stdout.split())
    (saved,) = cache.rglob("*.manifest")
    assert count == 200_000 and growth < saved.stat().st_size / 2
