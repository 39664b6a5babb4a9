"""Many Parquet files into one file, beside Polars' streaming sinks and DuckDB's COPY."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq

from bench.checks import Row, check_chunks
from bench.report import Report
from bench.runner import Result, Runner
from bench.trials import sink
from bench.worker import Reading
from bench.workloads import Workload

PEAK_MIB = 384
TIMES_POLARS_SIZE = 1.05


@dataclass(frozen=True)
class Output:
    name: str
    extension: str
    compression: str | None
    times_polars: dict[str, float]


OUTPUTS = [
    Output(
        "Parquet, zstd-3", "parquet", "zstd:3", {"text": 1, "tokens": 2, "tabular": 1, "images": 2}
    ),
    Output("Parquet, joined", "parquet", None, {"text": 5, "tokens": 5}),
    Output("CSV", "csv", None, {"text": 1, "tabular": 1}),
    Output("JSONL", "jsonl", None, {"text": 1, "tabular": 1}),
]
TRIALS = {"shardmill": sink.shardmill, "polars": sink.polars, "duckdb": sink.duckdb}


def run(runner: Runner, report: Report) -> None:
    for output in OUTPUTS:
        for workload in runner.workloads(*output.times_polars):
            _compare(runner, report, workload, output)


def _compare(runner: Runner, report: Report, workload: Workload, output: Output) -> None:
    work = f"{workload.name} to {output.name}"
    ours, polars, duckdb = (_measure(runner, tool, work, workload, output) for tool in TRIALS)
    report.speed(work, ours, polars, at_least=output.times_polars[workload.name])
    report.speed(work, ours, duckdb, at_least=None)
    if output.compression:
        size = ours.figure("file_bytes") / polars.figure("file_bytes")
        report.limit(work, "times the size of Polars' file", size, at_most=TIMES_POLARS_SIZE)
    report.memory(work, ours, at_most=PEAK_MIB)
    tenfold = _measure(runner, "shardmill", f"{work}, tenfold", workload.repeated(10), output)
    report.flat_memory(work, ours, tenfold)


def _measure(runner: Runner, tool: str, work: str, workload: Workload, output: Output) -> Result:
    def check(out: Path, _: list[Reading]) -> None:
        batches = _read_back(out / f"all.{output.extension}", workload)
        check_chunks(workload, ((len(batch), partial(_row, batch)) for batch in batches))

    trial = partial(
        TRIALS[tool],
        source=str(workload.folder),
        extension=output.extension,
        compression=output.compression,
    )
    return runner.measure(tool, work, trial, check)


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
