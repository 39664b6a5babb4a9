"""Each pipeline on one core and on two, at ten times the data, and its serial share."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench import cutting, layouts
from bench.checks import Check, check_count, file_check, mds_check
from bench.report import Report
from bench.runner import Result, Runner, summarize
from bench.trials import scaling
from bench.worker import Reading
from bench.workloads import NAMES, Workload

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
            once = partial(_once, runner, work, workload, source, output, compression)
            # In turns, so that a slow minute of the machine falls on both.
            pairs = [(once(1, 1), once(2, 1))]
            rounds = runner.repeat or (3 if pairs[0][1].seconds > 1.5 else 7)
            pairs += [(once(1, 1), once(2, 1)) for _ in range(rounds - 1)]
            one_core, two_cores = (summarize(runs) for runs in zip(*pairs, strict=True))
            tenfold, path = once(2, 10), source(workload, 10)
            if path.suffix in (".csv", ".jsonl") and tenfold.figures:
                tenfold.figures["serial_seconds"] += cutting.seconds(path)
            report.scaling(work, one_core, two_cores, tenfold)


def _once(
    runner: Runner,
    work: str,
    workload: Workload,
    source: Source,
    output: str,
    compression: str | None,
    cores: int,
    times: int,
) -> Result:
    trial = partial(
        scaling.pipeline,
        source=str(source(workload, times)),
        output=output,
        compression=compression,
        cores=cores,
    )
    check = _check(workload.repeated(times), output)
    label = f"{work}, {cores} cores, {times} times"
    return runner.measure("shardmill", label, trial, check, repeat=1)


def _check(workload: Workload, output: str) -> Check:
    def counted(_: Path, readings: list[Reading]) -> None:
        check_count(workload.rows, readings[0].evidence["rows"])

    if output == "batches":
        return counted
    return mds_check(workload) if output == "mds" else file_check(workload, output)
