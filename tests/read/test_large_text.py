"""A large text file is cut on all threads, into the batches that reading it in order gives."""

import csv
import io
import json
import random

import pyarrow as pa
import pytest

import shardmill as sm

pytestmark = pytest.mark.filterwarnings("ignore:.*a quoted cell spans lines")

MIB = 1 << 20
SIZE = 24 * MIB


def prose(rng):
    words = rng.choices(["a", "é", " ", ",", '"', "\n", '",\n', "word " * 40], k=rng.randrange(200))
    return f"<{''.join(words)}>"


def plain(rng):
    return "x" * rng.randrange(1, 900)


def table_in_a_cell(rng):
    """Its lines look like the file's own records, so guesses at their ends go wrong."""
    return "1,x\n" * rng.randrange(1, 20_000)


def sometimes_longer_than_a_batch(rng):
    return "y" * (MIB + 5000) if rng.random() < 0.0005 else plain(rng)


def rows_of(text, seed=0):
    rng, rows, size = random.Random(seed), [], 0
    while size < SIZE:
        rows.append({"id": len(rows), "text": text(rng)})
        size += len(rows[-1]["text"])
    return rows


def written(rows, extension):
    if extension == "jsonl":
        return "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows)
    out = io.StringIO()
    writer = csv.DictWriter(out, ["id", "text"])
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


def both_ways(folder, data, extension):
    """The file, and a compressed copy, which can only be read in order."""
    file, compressed = folder / f"a.{extension}", folder / f"a.{extension}.zst"
    file.write_bytes(data)
    compressed.write_bytes(pa.compress(data, "zstd", asbytes=True))
    return file, compressed


def batches(source, **options):
    return list(sm.read(source, **options).iter_batches(batch_format="arrow"))


def sizes(found):
    return [len(batch) for batch in found]


@pytest.mark.parametrize("extension", ["csv", "jsonl"])
@pytest.mark.parametrize("text", [prose, plain, table_in_a_cell, sometimes_longer_than_a_batch])
def test_batches_are_those_of_a_serial_read(tmp_path, text, extension):
    rows = rows_of(text)
    file, compressed = both_ways(tmp_path, written(rows, extension).encode("utf-8-sig"), extension)
    expected = sizes(batches(compressed))
    for options in [{"threads": 1}, {"threads": 7}, {"threads": 4, "memory": "20MiB"}]:
        found = batches(file, **options)
        assert sizes(found) == expected
        assert pa.Table.from_batches(found).to_pylist() == rows


@pytest.mark.parametrize("extension", ["csv", "jsonl"])
def test_another_encoding_that_shows_late_is_still_read(tmp_path, extension):
    rows = rows_of(plain)
    rows[len(rows) // 2]["text"] = "café"
    file, compressed = both_ways(tmp_path, written(rows, extension).encode("cp1252"), extension)
    with pytest.warns(UserWarning, match="Windows-1252"):
        found, expected = batches(file, threads=4), batches(compressed)
    assert sizes(found) == sizes(expected)
    assert pa.Table.from_batches(found).to_pylist() == rows


@pytest.mark.parametrize("extension", ["csv", "jsonl"])
@pytest.mark.parametrize("text", [prose, table_in_a_cell])
def test_a_bad_row_is_named_by_its_line(tmp_path, text, extension):
    rows = rows_of(text)
    bad = len(rows) * 3 // 4
    rows[bad]["id"] = "n/a"
    line = written(rows[:bad], extension).count("\n") + 1
    file = tmp_path / f"a.{extension}"
    file.write_bytes(written(rows, extension).encode())
    with pytest.raises(ValueError, match=f"line {line}\\b"):
        batches(file, threads=4, schema=pa.schema({"id": pa.int64(), "text": pa.string()}))


@pytest.mark.parametrize(("text", "most_fetched"), [(prose, 1.1), (table_in_a_cell, 2)])
def test_a_remote_file_is_fetched_about_once(open_bucket, text, most_fetched):
    bucket, rows = open_bucket("minio"), rows_of(text)
    data = written(rows, "csv").encode()
    bucket.put("a.csv", data)
    dataset = sm.read(bucket.url("a.csv"), threads=4)
    assert dataset.schema.names == ["id", "text"]
    bucket.bytes_sent("a.csv")
    assert pa.table(dataset).to_pylist() == rows
    assert len(data) <= bucket.bytes_sent("a.csv") <= most_fetched * len(data)
