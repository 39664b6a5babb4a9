"""`sm.verify`. The kinds of damage are in `tests/read/test_mds_damage.py`."""

import dataclasses
import json

import pytest

import shardmill as sm
from tests.support.command import run


def test_a_sound_dataset_has_the_counts_that_the_command_prints(source, s3):
    report = sm.read(source).write_mds(s3.url("mds"), shard_size="100kB", compression="zstd")
    found = sm.verify(s3.url("mds"), storage_options=s3.proxy.options, threads=1, memory="128MiB")
    assert (found.rows, found.bytes, found.files) == (report.rows, report.bytes, report.files)
    printed = json.loads(run("verify", s3.url("mds"), "--json").stdout)
    assert {**dataclasses.asdict(found), "problems": []} == printed


def test_the_error_names_each_bad_shard_and_no_other(source, out):
    files = sm.read(source).write_mds(out, shard_size="100kB").files
    changed, missing, *sound = sorted(out.glob("*.mds"))
    data = bytearray(changed.read_bytes())
    data[-1] ^= 1
    changed.write_bytes(data)
    missing.unlink()
    with pytest.raises(sm.ShardmillError, match=f"damaged in 2 of its {files} shards") as raised:
        sm.verify(out)
    assert isinstance(raised.value, ValueError)
    named = [shard for shard in (changed, missing, *sound) if shard.name in str(raised.value)]
    assert sound and named == [changed, missing]


def test_shards_without_a_hash_get_a_warning(source, out):
    sm.read(source).write_mds(out, hashes=())
    with pytest.warns(sm.ShardmillWarning, match="no hash for 1 shard"):
        assert sm.verify(out).unhashed_files == 1


def test_what_is_no_dataset_is_an_error(source, tmp_path):
    for path in (source, tmp_path / "missing"):
        with pytest.raises(sm.ShardmillError, match="index.json"):
            sm.verify(path)
