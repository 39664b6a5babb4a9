"""The reader trusts neither index nor shard."""

import gzip
import json
import pickle
import random
import struct

import pytest

import shardmill as sm
from tests.support.command import failure, run
from tests.support.folders import files_of, index_of, save
from tests.support.tables import documents

SHARD = "shard.00001.mds"


def dataset(out, **options):
    sm.from_arrow(documents(60)).write_mds(out, shard_size=8000, **options)
    return out


def edit_index(folder, edit):
    index = index_of(folder)
    edit(index["shards"][1])
    (folder / "index.json").write_text(json.dumps(index))


def word(number, value):
    return lambda data: data[: 4 * number] + struct.pack("<I", value) + data[4 * number + 4 :]


def first_cell_size(data):
    (start,) = struct.unpack_from("<I", data, 4)
    return data[:start] + b"\xff" * 4 + data[start + 4 :]


def assert_refused(folder, name):
    before = files_of(folder)
    with pytest.raises(sm.ShardmillError, match=name):
        list(sm.read_mds(folder).iter_batches())
    done = run("verify", folder, status=1)
    assert name in done.stdout + done.stderr
    assert files_of(folder) == before


@pytest.mark.parametrize("codec", [None, "zstd"])
@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-1], lambda data: data[:-9] + b"\xa5" + data[-8:]],
    ids=["empty", "truncated", "flipped"],
)
def test_damaged_shard_is_named(out, codec, damage):
    (shard,) = dataset(out, compression=codec).glob(f"{SHARD}*")
    shard.write_bytes(damage(shard.read_bytes()))
    assert_refused(out, SHARD)


@pytest.mark.parametrize(
    "damage",
    [word(0, 2**32 - 1), word(0, 0), word(1, 0), word(2, 2**32 - 1), word(3, 1), first_cell_size],
    ids=["huge count", "no count", "in header", "past the end", "backwards", "huge cell"],
)
def test_bad_counts_and_offsets_are_found_without_hashes(out, damage):
    shard = dataset(out, hashes=()) / SHARD
    shard.write_bytes(damage(shard.read_bytes()))
    assert_refused(out, SHARD)


def test_verify_names_every_bad_shard_and_no_good_one(out):
    (dataset(out) / "shard.00000.mds").unlink()
    (out / "shard.00002.mds").write_bytes(b"")
    done = run("verify", out, status=1)
    said = done.stdout + done.stderr
    assert "shard.00000.mds" in said and "shard.00002.mds" in said and SHARD not in said


@pytest.mark.parametrize(
    "edit",
    [
        lambda shard: shard.update(samples=shard["samples"] + 1),
        lambda shard: shard["raw_data"].update(bytes=shard["raw_data"]["bytes"] - 1),
        lambda shard: shard["raw_data"].update(bytes=2**32 - 1),
    ],
    ids=["samples", "small", "large"],
)
@pytest.mark.parametrize("codec", [None, "zstd", "snappy"])
def test_index_that_disagrees_with_a_shard_is_refused(out, edit, codec):
    edit_index(dataset(out, hashes=(), compression=codec), edit)
    assert_refused(out, SHARD)


@pytest.mark.parametrize(
    "edit",
    [
        lambda shard: shard["raw_data"].update(basename="../x"),
        lambda shard: shard["raw_data"].update(basename="a/../../x"),
        lambda shard: shard["raw_data"].update(basename="/x"),
        lambda shard: shard["raw_data"].update(bytes=2**60),
        lambda shard: shard.update(samples=2**60),
        lambda shard: shard.update(samples=-1),
        lambda shard: shard.update(compression="lzma"),
        lambda shard: shard.update(format="json"),
        lambda shard: shard["column_encodings"].pop(),
    ],
    ids=["up", "down and up", "root", "size", "rows", "negative", "codec", "format", "columns"],
)
def test_impossible_index_entry_is_refused(out, edit):
    edit_index(dataset(out), edit)
    (out.parent / "x").write_bytes((out / SHARD).read_bytes())
    assert_refused(out, "index.json")


@pytest.mark.parametrize("text", ["", "[]", '{"version": 2', '{"version": 3, "shards": []}'])
def test_file_that_is_no_index_is_refused(out, text):
    (dataset(out) / "index.json").write_text(text)
    assert_refused(out, "index.json")


def test_shard_that_expands_past_its_declared_size_is_refused(out):
    bomb = gzip.compress(bytes(1 << 20)) * 4096
    (dataset(out, hashes=(), compression="gz") / f"{SHARD}.gz").write_bytes(bomb)
    edit_index(out, lambda shard: shard["zip_data"].update(bytes=len(bomb)))
    assert_refused(out, SHARD)


def test_folder_without_an_index_is_no_dataset(out):
    (dataset(out) / "index.json").unlink()
    with pytest.raises(FileNotFoundError, match="index.json"):
        sm.read_mds(out).count()
    assert "index.json" in failure("verify", out)


def test_random_damage_is_read_or_refused_but_never_panics(out, tmp_path):
    whole, refused = files_of(dataset(out, hashes=())), 0
    for seed in range(300):
        rng = random.Random(seed)
        name = rng.choice([SHARD, "index.json"])
        data = bytearray(whole[name])
        for _ in range(rng.randint(1, 4)):
            data[rng.randrange(rng.choice([60, len(data)]))] = rng.choice(b"\0\xff019")
        try:
            for batch in sm.read_mds(save({**whole, name: data}, out)).iter_batches(
                batch_format="arrow"
            ):
                batch.validate(full=True)
        except sm.ShardmillError:
            refused += 1
    assert refused > 100


def test_pickles_stay_bytes_unless_the_caller_opts_in(out):
    with sm.MDSWriter(out=out, columns={"x": "pkl"}) as writer:
        writer.write({"x": {1, 2}})
    assert list(sm.read_mds(out).iter_rows()) == [{"x": pickle.dumps({1, 2})}]
    assert list(sm.read_mds(out).iter_rows(unpickle=True)) == [{"x": {1, 2}}]
