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
ROW_BYTES = 200_000_000


def run(runner: Runner, report: Report) -> None:
    budget = ("--memory", f"{BUDGET_MIB}MiB")
    for workload in runner.workloads():
        convert = partial(_convert, runner, workload)
        small, usual = (convert("--shard-size", "16MiB", *flags) for flags in (budget, ()))
        figures = {
            "Peak MiB": convert(*budget, repeat=1).peak_mib,
            "With zstd-3": convert(*budget, "--compression", "zstd:3", repeat=1).peak_mib,
            "Times as long as by default, with shards of 16 MiB": small.seconds / usual.seconds,
        }
        report.figures(workload.name, figures)
    for workload in runner.workloads("text"):
        large = _convert(runner, workload, "--shard-size", "2GiB", *budget, repeat=1)
        report.figure("text, shards of 2 GiB", "peak MiB", large.peak_mib)
        _one_row(runner, report)


def _convert(runner: Runner, workload: Workload, *flags: str, repeat: int | None = None) -> Result:
    def setup(copies: int) -> tuple[Trial, Check]:
        rows = workload.repeated(copies)
        return partial(command.convert, source=str(rows.folder), flags=flags), mds_check(rows)

    return runner.measure_copies(
        "shardmill", " ".join([workload.name, *flags]), setup, repeat=repeat
    )


def _one_row(runner: Runner, report: Report) -> None:
    size = round(ROW_BYTES * runner.scale)
    file = layouts.one_row(runner.scale, size)

    def check(out: Path, _: list[Reading]) -> None:
        check_row(0, file.first_row, *pq.read_table(out).to_pylist())

    work = f"one row of {size / 1e6:g} MB, JSONL to Parquet"
    trial = partial(command.convert, source=str(file.path), flags=("--to", "parquet"))
    peak = runner.measure("shardmill", work, trial, check, repeat=1).peak_mib
    report.figure(work, "times the row in memory", peak * 2**20 / size)
