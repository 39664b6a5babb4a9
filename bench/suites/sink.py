"""Many Parquet files into one file, beside Polars' streaming sinks and DuckDB's COPY."""

from dataclasses import dataclass
from functools import partial

from bench import limits
from bench.checks import file_check
from bench.report import Report
from bench.runner import Result, Runner
from bench.trials import sink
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
    limit = limits.writing(runner, ours)
    if output.extension == "parquet" and not output.compression:
        limit += limits.reading(runner, workload.name, workload.files)
    else:
        limit += limits.decoding(runner, workload)
    if output.compression:
        limit += limits.compressing(runner, workload, "parquet")
        size = ours.figure("output_bytes") / polars.figure("output_bytes")
        report.bound(work, "times the size of Polars' file", size, at_most=TIMES_POLARS_SIZE)
    rivals = [(polars, output.times_polars[workload.name]), (duckdb, None)]
    report.speed(work, ours, rivals, limit=limit, peak_at_most=PEAK_MIB)


def _measure(runner: Runner, tool: str, work: str, workload: Workload, output: Output) -> Result:
    trial = partial(
        TRIALS[tool],
        source=str(workload.folder),
        extension=output.extension,
        compression=output.compression,
    )
    return runner.measure(tool, work, trial, file_check(workload, output.extension))
