"""Peak memory of Parquet to MDS: by default, under `--memory`, and at ten times the data."""

from functools import partial

from bench.checks import mds_check
from bench.report import Report
from bench.runner import Result, Runner
from bench.trials import command, mds
from bench.workloads import Workload

DEFAULT_PEAK_MIB = 512
BUDGET_MIB = 128
OVER_BUDGET_MIB = 64


def run(runner: Runner, report: Report) -> None:
    budget = ["--memory", f"{BUDGET_MIB}MiB"]
    zstd = ["--compression", "zstd:3"]
    for workload in runner.workloads():
        work = f"{workload.name}, write_mds from Python"
        trial = partial(mds.shardmill, source=str(workload.folder))
        result = runner.measure("shardmill", work, trial, mds_check(workload))
        report.memory(work, result, at_most=DEFAULT_PEAK_MIB)

        for flags, at_most in (([], DEFAULT_PEAK_MIB), (budget, BUDGET_MIB + OVER_BUDGET_MIB)):
            work = " ".join([f"{workload.name}, convert", *flags])
            once = _convert(runner, work, workload, flags)
            report.memory(work, once, at_most=at_most)
            tenfold = _convert(runner, f"{work}, tenfold", workload.repeated(10), flags)
            report.flat_memory(work, once, tenfold)

            work = " ".join([work, *zstd])
            report.memory(work, _convert(runner, work, workload, flags + zstd), at_most=at_most)


def _convert(runner: Runner, work: str, workload: Workload, flags: list[str]) -> Result:
    trial = partial(command.convert, source=str(workload.folder), flags=flags)
    return runner.measure("shardmill", work, trial, mds_check(workload))
