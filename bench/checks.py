"""Compare an output with its input: the row count, and every value of rows spread over it."""

import json
import mmap
import struct
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq

from bench.worker import Reading
from bench.workloads import Workload

PROBES_PER_FILE = 32

# Gets the output path and the workers' readings; raises WrongOutputError.
Check = Callable[[Path, list[Reading]], None]
Row = dict[str, Any]
# A run of consecutive rows: how many there are, and a way to fetch one.
Chunk = tuple[int, Callable[[int], Row]]


class WrongOutputError(Exception):
    """A tool finished, but what it made is not its input."""


def mds_check(workload: Workload) -> Check:
    return lambda out, _: check_mds(workload, out)


def file_check(workload: Workload, extension: str) -> Check:
    def check(out: Path, _: list[Reading]) -> None:
        batches = _read_back(out / f"all.{extension}", workload)
        check_chunks(workload, ((len(batch), partial(_row, batch)) for batch in batches))

    return check


def epoch_check(workload: Workload) -> Check:
    tables: list[pa.Table] = []

    def check(_: Path, readings: list[Reading]) -> None:
        ids, rows = readings[0].evidence["ids"], readings[0].evidence["rows"]
        check_count(workload.rows, len(ids))
        if ids == sorted(ids) or not np.array_equal(np.sort(ids), np.arange(workload.rows)):
            raise WrongOutputError("the epoch is not a shuffle of the rows")
        if not tables:
            tables.append(pq.read_table(workload.folder))
        for row in rows:
            check_row(row["id"], tables[0].slice(row["id"], 1).to_pylist()[0], row)

    return check


def check_mds(workload: Workload, out: Path) -> None:
    """Check a dataset, or one dataset per worker in the sub-folders of `out`."""
    whole = out / "index.json"
    indexes = [whole] if whole.exists() else sorted(out.glob("*/index.json"))
    check_chunks(workload, (shard for index in indexes for shard in _shards(index)))


def check_chunks(workload: Workload, chunks: Iterable[Chunk]) -> None:
    expected = probes(workload)
    positions = sorted(expected)
    start = 0
    for rows, fetch in chunks:
        inside = slice(bisect_left(positions, start), bisect_left(positions, start + rows))
        for position in positions[inside]:
            check_row(position, expected[position], fetch(position - start))
        start += rows
    check_count(workload.rows, start)


def check_count(expected: int, actual: int) -> None:
    if actual != expected:
        raise WrongOutputError(f"{actual} rows in place of {expected}")


def check_row(position: int, expected: Row, actual: Row) -> None:
    if actual.keys() != expected.keys():
        raise WrongOutputError(f"columns {sorted(actual)} in place of {sorted(expected)}")
    for name, value in expected.items():
        if not _same(value, actual[name]):
            raise WrongOutputError(f'row {position}, column "{name}" differs from the input')


def probes(workload: Workload) -> dict[int, Row]:
    """Rows by position, the first and last of every file among them."""
    # Hard links hold the same rows, so each distinct file is read once.
    originals: dict[int, Path] = {}
    return {
        number * workload.rows_per_file + position: row
        for number, file in enumerate(workload.files)
        for position, row in _file_probes(originals.setdefault(file.stat().st_ino, file)).items()
    }


@cache
def _file_probes(file: Path) -> dict[int, Row]:
    table = pq.read_table(file)
    positions = np.linspace(0, len(table) - 1, PROBES_PER_FILE).round().astype(np.int64)
    return dict(zip(positions.tolist(), table.take(positions).to_pylist(), strict=True))


def _same(expected: object, actual: Any) -> bool:
    if isinstance(expected, list):
        return expected == list(actual)
    if isinstance(expected, float):
        # Text formats hold a float32 as its shortest digits, which are read back as a float64.
        return expected in (float(actual), float(np.float32(actual)))
    return bool(expected == actual)


def _shards(index: Path) -> Iterator[Chunk]:
    # The reference implementation does the decoding. Importing it takes seconds.
    from streaming.base.compression import decompress
    from streaming.base.format import reader_from_json

    for entry in json.loads(index.read_text())["shards"]:
        stored = entry["zip_data"] or entry["raw_data"]
        with (index.parent / stored["basename"]).open("rb") as file:
            shard: Any = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        if entry["compression"]:
            shard = decompress(entry["compression"], shard[:])
        check_count(entry["samples"], struct.unpack_from("<I", shard)[0])
        reader = reader_from_json(str(index.parent), None, entry)
        yield entry["samples"], partial(_sample, shard, reader.decode_sample)


def _sample(shard: bytes, decode: Callable[[bytes], Row], position: int) -> Row:
    start, end = struct.unpack_from("<2I", shard, 4 + 4 * position)
    return decode(shard[start:end])


def _read_back(file: Path, workload: Workload) -> Iterator[pa.RecordBatch]:
    schema = pq.read_schema(workload.files[0])
    if file.suffix == ".csv":
        yield from pyarrow.csv.open_csv(
            file,
            parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
            convert_options=pyarrow.csv.ConvertOptions(column_types=schema),
        )
    elif file.suffix == ".jsonl":
        options = pyarrow.json.ParseOptions(explicit_schema=schema)
        yield from pyarrow.json.open_json(file, parse_options=options)
    else:
        with pq.ParquetFile(file, pre_buffer=False) as parquet:
            yield from parquet.iter_batches(batch_size=1024)


def _row(batch: pa.RecordBatch, position: int) -> Row:
    return {name: batch[name][position].as_py() for name in batch.schema.names}
