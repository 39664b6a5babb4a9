"""Many Parquet files into one file, beside Polars' streaming sinks and DuckDB's COPY."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from bench import limits
from bench.checks import Check, file_check
from bench.launch import Trial
from bench.report import Report
from bench.runner import Result, Runner
from bench.trials import sink
from bench.workloads import NAMES, Workload


@dataclass(frozen=True)
class Output:
    name: str
    extension: str
    compression: str | None
    workloads: Sequence[str]


OUTPUTS = [
    Output("Parquet, zstd-3", "parquet", "zstd:3", NAMES),
    Output("Parquet, joined", "parquet", None, ["text", "tokens"]),
    Output("CSV", "csv", None, ["text", "tabular"]),
    Output("JSONL", "jsonl", None, ["text", "tabular"]),
]
TRIALS = {"shardmill": sink.shardmill, "polars": sink.polars, "duckdb": sink.duckdb}


def run(runner: Runner, report: Report) -> None:
    for output in OUTPUTS:
        for workload in runner.workloads(*output.workloads):
            _compare(runner, report, workload, output)


def _compare(runner: Runner, report: Report, workload: Workload, output: Output) -> None:
    work = f"{workload.name} to {output.name}"
    ours, polars, duckdb = (_measure(runner, tool, work, workload, output) for tool in TRIALS)
    limit = limits.writing(runner, ours)
    if output.extension == "parquet" and not output.compression:
        limit += limits.reading(runner, workload.name, workload.files)
    else:
        limit += limits.decoding(runner, workload)
    if output.compression:
        limit += limits.compressing(runner, workload, "parquet")
        size = ours.figure("output_bytes") / polars.figure("output_bytes")
        report.figure(work, "times the size of Polars' file", size)
    report.speed(work, ours, [polars, duckdb], limit=limit)


def _measure(runner: Runner, tool: str, work: str, workload: Workload, output: Output) -> Result:
    def setup(copies: int) -> tuple[Trial, Check]:
        rows = workload.repeated(copies)
        trial = partial(TRIALS[tool], extension=output.extension, compression=output.compression)
        return partial(trial, source=str(rows.folder)), file_check(rows, output.extension)

    if workload.name == "images":
        # Several copies would fit one row group, whose dictionary would hold each image once.
        return runner.measure_rounds(tool, work, *setup(1))
    return runner.measure_copies(tool, work, setup)
