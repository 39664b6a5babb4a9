"""Peak memory of the command under `--memory`, from Parquet to MDS."""

from functools import partial

from bench.checks import mds_check
from bench.report import Report
from bench.runner import Runner
from bench.trials import command
from bench.workloads import Workload

BUDGET_MIB = 128
OVER_BUDGET_MIB = 64


def run(runner: Runner, report: Report) -> None:
    for workload in runner.workloads():
        peaks = {
            "Peak MiB": _peak(runner, workload),
            "With zstd-3": _peak(runner, workload, "--compression", "zstd:3"),
            "Tenfold": _peak(runner, workload.repeated(10)),
        }
        report.bounds(workload.name, peaks, at_most=BUDGET_MIB + OVER_BUDGET_MIB)


def _peak(runner: Runner, workload: Workload, *flags: str) -> float:
    flags = ("--memory", f"{BUDGET_MIB}MiB", *flags)
    work = " ".join([workload.folder.name, *flags])
    trial = partial(command.convert, source=str(workload.folder), flags=flags)
    return runner.measure("shardmill", work, trial, mds_check(workload), repeat=1).peak_mib
