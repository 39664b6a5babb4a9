"""Each pipeline on one core and on two, its serial share, and its memory as the data grows."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench import cutting, layouts
from bench.checks import Check, check_count, file_check, mds_check
from bench.launch import Trial
from bench.report import Report
from bench.runner import Result, Runner, fastest, per_copy
from bench.trials import scaling
from bench.worker import Reading
from bench.workloads import NAMES, Workload

SECONDS = 5
TURNS = 2

# From the rows to a source, given how many times over they are wanted.
Source = Callable[[Workload, int], Path]


def _parquet(workload: Workload, times: int) -> Path:
    return workload.repeated(times).folder


def _one_file(extension: str, workload: Workload, times: int) -> Path:
    return layouts.repeated_text_file(workload, extension, times)


PIPELINES: list[tuple[str, Source, str, str | None, list[str]]] = [
    ("to MDS", _parquet, "mds", None, NAMES),
    ("to MDS, zstd-3", _parquet, "mds", "zstd:3", ["text", "tabular"]),
    ("to Parquet, zstd-3", _parquet, "parquet", "zstd:3", NAMES),
    ("to CSV", _parquet, "csv", None, ["tabular"]),
    ("to JSONL", _parquet, "jsonl", None, ["text"]),
    ("as one JSONL file, to MDS", partial(_one_file, "jsonl"), "mds", None, ["text"]),
    ("as one CSV file, to MDS", partial(_one_file, "csv"), "mds", None, ["tabular"]),
    ("to iter_batches", _parquet, "batches", None, ["text", "tabular"]),
]


def run(runner: Runner, report: Report) -> None:
    for name, source, output, compression, among in PIPELINES:
        for workload in runner.workloads(*among):
            work = f"{workload.name} {name}"
            setup = partial(_setup, workload, source, output, compression)
            one_core, two_cores, copies = _fastest_runs(runner, work, setup)
            one_copy = runner.measure("shardmill", f"{work}, one copy", *setup(2, 1), repeat=1)
            if (path := source(workload, copies)).is_file():
                if two_cores.figures:
                    two_cores.figures["serial_seconds"] += cutting.seconds(path) / copies
                layouts.remove_repeated_text_files(workload)
            cpu = two_cores.figure("cpu_seconds")
            figures = {
                "Two threads over one": one_core.seconds / two_cores.seconds,
                "Serial % of CPU": 100 * two_cores.figure("serial_seconds") / cpu,
                "Kernel's write, %": 100 * two_cores.figure("write_seconds") / cpu,
                "Seconds on two": two_cores.seconds * copies,
                "Copies": copies,
                "Time a copy, over that of one alone": two_cores.seconds / one_copy.seconds,
                "Peak MiB": two_cores.peak_mib,
                "Peak MiB, one copy": one_copy.peak_mib,
            }
            report.figures(work, figures)


def _fastest_runs(
    runner: Runner, work: str, setup: Callable[[int, int], tuple[Trial, Check]]
) -> tuple[Result, Result, int]:
    """On one core and on two, and their copies. They take turns, so both meet the same noise."""
    measure = partial(runner.measure_copies, "shardmill", repeat=1)
    on_one, on_two = [], [measure(work, partial(setup, 2), seconds=SECONDS)]
    copies = on_two[0].copies
    size = on_two[0].figure("output_bytes") * copies
    again = partial(runner.measure, "shardmill", repeat=1, output_bytes=size)
    for turn in range(runner.repeat or TURNS):
        if turn:
            on_two.append(per_copy(again(work, *setup(2, copies)), copies))
        on_one.append(per_copy(again(f"{work}, one core", *setup(1, copies)), copies))
    return fastest(*on_one), fastest(*on_two), copies


def _setup(
    workload: Workload,
    source: Source,
    output: str,
    compression: str | None,
    cores: int,
    copies: int,
) -> tuple[Trial, Check]:
    trial = partial(
        scaling.pipeline,
        source=str(source(workload, copies)),
        output=output,
        compression=compression,
        cores=cores,
    )
    return trial, _check(workload.repeated(copies), output)


def _check(workload: Workload, output: str) -> Check:
    def counted(_: Path, readings: list[Reading]) -> None:
        check_count(workload.rows, readings[0].evidence["rows"])

    if output == "batches":
        return counted
    return mds_check(workload) if output == "mds" else file_check(workload, output)
