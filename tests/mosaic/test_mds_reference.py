"""shardmill and the real mosaicml-streaming write the same bytes and read each other's."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import shardmill as sm
from tests.support import reference
from tests.support.command import convert, run
from tests.support.folders import files_of, index_of, shards_of
from tests.support.tables import (
    DOCUMENT_ENCODINGS,
    assert_same_values,
    documents,
    parquet_file,
    write_parts,
)

CODECS = ["zstd", "zstd:1", "zstd:12", "gz", "gz:0", "gz:1", "br:1", "bz2", "bz2:1", "snappy"]
HASHES = [
    *("blake2b", "blake2s", "md5", "sha1", "sha224", "sha256", "sha384", "sha3_224", "sha3_256"),
    *("sha3_384", "sha3_512", "sha512", "xxh128", "xxh32", "xxh3_128", "xxh3_64", "xxh64"),
]
NUMBERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
NUMBERS += ["float16", "float32", "float64"]


def assert_same_dataset(ours, theirs):
    assert shards_of(files_of(ours)) == shards_of(files_of(theirs))
    index = index_of(ours)
    del index["shardmill"]
    assert index == index_of(theirs)


@pytest.mark.parametrize("shard_size", [2_000, 100_000, 1 << 26])
def test_shards_and_index_equal_the_reference_writers(corpus, source, out, tmp_path, shard_size):
    rows = reference.document_rows(corpus)
    theirs = reference.write(
        tmp_path / "theirs", DOCUMENT_ENCODINGS, rows, size_limit=shard_size, hashes=HASHES
    )
    sm.read_parquet(source).write_mds(out, shard_size=shard_size, hashes=HASHES)
    assert_same_dataset(out, theirs)


def test_every_encoding_of_an_arrow_column_equals_the_reference_writers(out, tmp_path):
    grid = np.arange(6, dtype=np.int16).reshape(2, 3)
    nested = {"é": [1.5, 1e16, 1e-7], "b": 'q"\n🙂', "c": None}
    cases = {
        **{name: (pa.array(np.array([7], name)), 7) for name in NUMBERS},
        **{
            f"ndarray:{name}": (
                pa.ListArray.from_arrays([0, 300], np.ones(300, name)),
                np.ones(300, name),
            )
            for name in NUMBERS
        },
        "int": ([-(2**63)], -(2**63)),
        "str": (["naïve 🙂"], "naïve 🙂"),
        "bytes": ([b"\0\xff"], b"\0\xff"),
        "str_int": ([-12], -12),
        "str_float": ([1e-7], 1e-7),
        "str_decimal": ([Decimal("-1.1000")], Decimal("-1.1000")),
        "json": ([nested], nested),
        "ndarray": (pa.array([grid.tolist()], pa.list_(pa.list_(pa.int16()))), grid),
        "ndarray:int16:2,3": (pa.array([grid.tolist()], pa.list_(pa.list_(pa.int16()))), grid),
    }
    columns = {f"é {encoding}": encoding for encoding in cases}
    table = {name: cases[encoding][0] for name, encoding in columns.items()}
    row = {name: cases[encoding][1] for name, encoding in columns.items()}
    theirs = reference.write(tmp_path / "theirs", columns, [row])
    sm.read_parquet(parquet_file(tmp_path, table)).write_mds(out, encodings=columns, hashes=())
    assert_same_dataset(out, theirs)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """One shard of about 9 MB, which compresses in several pieces."""
    rows = [
        {"id": number, "blob": np.random.default_rng(number).bytes(1000) * (number % 7) * 30}
        for number in range(100)
    ]
    return rows, parquet_file(tmp_path_factory.mktemp("large"), pa.Table.from_pylist(rows))


@pytest.mark.parametrize("codec", CODECS)
def test_reference_reads_a_large_shard_in_every_codec(large, out, codec):
    rows, file = large
    convert(file, out, "--compression", codec)
    (shard,) = index_of(out)["shards"]
    assert shard["compression"] == codec and shard["raw_data"]["bytes"] > 8 << 20
    assert reference.plain(reference.read(out, validate_hash="xxh3_64")) == rows


@pytest.mark.parametrize("name", HASHES)
def test_reference_validates_every_hash(out, tmp_path, name):
    table = documents(20)
    convert(parquet_file(tmp_path, table), out, "--hash", name, "--compression", "br")
    assert index_of(out)["shards"][0]["hashes"] == [name]
    assert reference.plain(reference.read(out, validate_hash=name)) == table.to_pylist()


def test_streaming_dataset_iterates_over_every_row(source, corpus, out):
    from streaming import StreamingDataset

    convert(source, out, "--shard-size", "100kB")
    dataset = StreamingDataset(local=str(out), batch_size=8, shuffle=True)
    assert sorted(row["id"] for row in dataset) == corpus["id"].to_pylist()


@pytest.mark.parametrize("codec", [None, "zstd", "gz", "br:4", "bz2", "snappy"])
def test_reference_output_is_read_and_left_as_it_was(corpus, out, codec):
    rows = reference.document_rows(corpus)
    options = {"compression": codec, "hashes": HASHES, "size_limit": 250_000}
    before = files_of(reference.write(out, DOCUMENT_ENCODINGS, rows, **options))
    assert_same_values(pa.table(sm.read_mds(out)).select(corpus.column_names), corpus)
    run("verify", out)
    assert files_of(out) == before


def test_empty_shard_of_the_reference_writer_is_read(out):
    reference.write(out, {"text": "str"}, [{"text": "x" * 2000}, {"text": "y"}], size_limit=1000)
    assert index_of(out)["shards"][0]["samples"] == 0
    assert list(sm.read_mds(out).iter_rows()) == [{"text": "x" * 2000}, {"text": "y"}]
    run("verify", out)


def test_first_sample_over_the_limit_gets_a_shard_of_its_own(out, tmp_path):
    convert(parquet_file(tmp_path, {"text": ["x" * 2000, "y", "z"]}), out, "--shard-size", 1000)
    assert [shard["samples"] for shard in index_of(out)["shards"]] == [1, 2]


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_shards_do_not_depend_on_threads_or_memory(tmp_path, codec):
    source = write_parts(pa.concat_tables([documents(3000)] * 8), tmp_path / "source", parts=5)
    found = []
    for threads, memory in [(1, "1GiB"), (2, "64MiB"), (8, "256MiB")]:
        out = tmp_path / str(threads)
        flags = ["--threads", threads, "--memory", memory, "--compression", codec]
        convert(source, out, "--shard-size", "5MiB", *flags)
        found.append(shards_of(files_of(out)))
    assert len(found[0]) > 2 and found[0] == found[1] == found[2]
