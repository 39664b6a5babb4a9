"""A shard without a hash is known by the store's version of it."""

import gzip
import os
import pickle

import pyarrow as pa
import pytest

import shardmill as sm
from tests.support.folders import files_of
from tests.support.servers import Status, WebMock
from tests.support.training import flat, ids, loader_of

ROWS = 300
CHANGED = r"shard\.0000\d\.mds\S*: it changed after the dataset was opened"


def write(folder, value, **options):
    """The files of three shards, whose index differs between values only in its run id."""
    options = {"hashes": (), "shard_size": 1500, **options}
    sm.from_arrow(pa.table({"id": [value] * ROWS})).write_mds(folder, **options)
    return files_of(folder)


def replace(path, data):
    """Files written within one tick of the clock would have the same version."""
    later = path.stat().st_mtime_ns + 10**9
    path.unlink()
    path.write_bytes(data)
    os.utime(path, ns=(later, later))


def expand(folder):
    """What mosaicml-streaming's reader does to a local dataset."""
    for packed in folder.glob("*.gz"):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
        packed.unlink()


def scanned(dataset):
    return [row["id"] for row in dataset.iter_rows()]


def loaded(dataset):
    return flat(ids(loader_of(dataset, drop_last=False)))


readers = pytest.mark.parametrize("read", [scanned, loaded])


def listings(s3):
    return sum("list-type" in request.path for request in s3.proxy.requests)


@readers
def test_local_shard_written_again_at_the_same_size_is_refused_by_name(out, tmp_path, read):
    write(out, 1)
    dataset = sm.read_mds(out)
    replace(out / "shard.00001.mds", write(tmp_path / "new", 2)["shard.00001.mds"])
    with pytest.raises(OSError, match=r"shard\.00001\.mds: it changed"):
        read(dataset)
    assert set(read(sm.read_mds(out))) == {1, 2}


@readers
def test_remote_shard_written_again_is_refused(s3, out, tmp_path, read):
    write(out, 1)
    dataset = sm.read_mds(s3.upload(out, "data"))
    assert read(dataset) == [1] * ROWS
    s3.put("data/shard.00001.mds", write(tmp_path / "new", 2)["shard.00001.mds"])
    with pytest.raises(OSError, match=CHANGED):
        read(dataset)


@pytest.mark.parametrize(("hashes", "expected"), [((), 1), (("xxh3_64",), 0)])
def test_folder_is_listed_once_and_only_for_shards_without_a_hash(s3, out, hashes, expected):
    write(out, 1, hashes=hashes)
    url = s3.upload(out, "data")
    assert scanned(sm.read_mds(url)) == [1] * ROWS
    assert listings(s3) == expected


def test_bucket_that_refuses_to_list_is_still_read(s3, out):
    write(out, 1)
    url = s3.upload(out, "data")
    rule = s3.proxy.inject(Status(403), "GET", "list-type", times=None)
    assert scanned(sm.read_mds(url)) == [1] * ROWS
    assert rule.hits > 0


@readers
def test_web_dataset_is_pinned_by_its_index(out, tmp_path, read):
    with WebMock(write(out, 1)) as web:
        dataset = sm.read_mds(web.url("index.json"))
        assert read(dataset) == [1] * ROWS
        web.files = write(tmp_path / "new", 2)
        with pytest.raises(OSError, match=CHANGED):
            read(dataset)


@readers
def test_shard_expanded_in_place_is_read_and_pinned(out, tmp_path, read):
    write(out, 1, compression="gz")
    before = sm.read_mds(out)
    pickled = pickle.dumps(before)
    expand(out)
    after = sm.read_mds(out)
    assert read(before) == read(pickle.loads(pickled)) == read(after) == [1] * ROWS

    write(tmp_path / "new", 2, compression="gz")
    expand(tmp_path / "new")
    for name, data in files_of(tmp_path / "new").items():
        replace(out / name, data)
    for dataset in before, after:
        with pytest.raises(OSError, match=CHANGED):
            read(dataset)
    with pytest.raises(FileNotFoundError, match="changed since they were listed"):
        read(pickle.loads(pickled))


def test_unpickled_dataset_refuses_a_changed_shard(out, tmp_path):
    write(out, 1)
    pickled = pickle.dumps(sm.read_mds(out))
    assert scanned(pickle.loads(pickled)) == [1] * ROWS
    replace(out / "shard.00001.mds", write(tmp_path / "new", 2)["shard.00001.mds"])
    with pytest.raises(FileNotFoundError, match="changed since they were listed"):
        scanned(pickle.loads(pickled))
