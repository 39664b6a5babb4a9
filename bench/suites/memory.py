"""The command under `--memory`: its peak and its speed, and a shard or a row past the budget."""

from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from bench import layouts
from bench.checks import Check, check_row, mds_check
from bench.launch import Trial
from bench.report import Report
from bench.runner import Result, Runner
from bench.trials import command
from bench.worker import Reading
from bench.workloads import Workload

BUDGET_MIB = 128
OVER_BUDGET_MIB = 64
TIMES_DEFAULT = 1.2
LARGE_SHARD_MIB = 256
ROW_BYTES = 200_000_000
TIMES_THE_ROW = 3


def run(runner: Runner, report: Report) -> None:
    budget = ("--memory", f"{BUDGET_MIB}MiB")
    for workload in runner.workloads():
        convert = partial(_convert, runner, workload)
        peaks = {
            "Peak MiB": convert(*budget).peak_mib,
            "With zstd-3": convert(*budget, "--compression", "zstd:3").peak_mib,
        }
        report.bounds(workload.name, peaks, at_most=BUDGET_MIB + OVER_BUDGET_MIB)
        small, usual = (convert("--shard-size", "16MiB", *flags) for flags in (budget, ()))
        measure, slowdown = "times as long as with the default", small.seconds / usual.seconds
        report.bound(f"{workload.name}, shards of 16 MiB", measure, slowdown, at_most=TIMES_DEFAULT)
    for workload in runner.workloads("text"):
        large = _convert(runner, workload, "--shard-size", "2GiB", *budget)
        report.bound("text, shards of 2 GiB", "peak MiB", large.peak_mib, at_most=LARGE_SHARD_MIB)
        _one_row(runner, report)


def _convert(runner: Runner, workload: Workload, *flags: str) -> Result:
    def setup(copies: int) -> tuple[Trial, Check]:
        rows = workload.repeated(copies)
        return partial(command.convert, source=str(rows.folder), flags=flags), mds_check(rows)

    return runner.measure_copies("shardmill", " ".join([workload.name, *flags]), setup)


def _one_row(runner: Runner, report: Report) -> None:
    size = round(ROW_BYTES * runner.scale)
    file = layouts.one_row(runner.scale, size)

    def check(out: Path, _: list[Reading]) -> None:
        check_row(0, file.first_row, *pq.read_table(out).to_pylist())

    work = f"one row of {size / 1e6:g} MB, JSONL to Parquet"
    trial = partial(command.convert, source=str(file.path), flags=("--to", "parquet"))
    peak = runner.measure("shardmill", work, trial, check, repeat=1).peak_mib
    report.bound(work, "times the row in memory", peak * 2**20 / size, at_most=TIMES_THE_ROW)
