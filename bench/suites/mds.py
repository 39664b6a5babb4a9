"""Local Parquet to local MDS, beside mosaicml-streaming and neprr-streaming."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import nan

from bench import limits
from bench.checks import Check, mds_check
from bench.launch import Trial
from bench.report import Report, Rival
from bench.runner import CORES, Result, Runner
from bench.trials import mds
from bench.workloads import Workload

TIMES_MOSAICML = {"text": 5, "tokens": 5, "tabular": 60, "images": 4}
TIMES_NEPRR: dict[str | None, dict[str, float]] = {
    None: {"text": 2, "tokens": 3, "tabular": 6, "images": 3},
    "zstd:3": {"text": 1.25, "tokens": 1, "tabular": 1.8, "images": 1.8},
}
TIMES_ROW_BY_ROW = 3
PEAK_MIB = 512


def run(runner: Runner, report: Report) -> None:
    for compression in TIMES_NEPRR:
        for workload in runner.workloads():
            _convert(runner, report, workload, compression)
    for workload in runner.workloads("text", "tabular"):
        # The rows are held as dicts, which takes many times their size in Arrow.
        _row_by_row(runner, report, workload.head(2))


def _convert(runner: Runner, report: Report, workload: Workload, compression: str | None) -> None:
    work = f"{workload.name} to MDS, zstd-3" if compression else f"{workload.name} to MDS"

    def measure(tool: str, trial: Callable[[Workload], Trial], processes: int = CORES) -> Result:
        def setup(copies: int) -> tuple[Trial, Check]:
            rows = workload.repeated(copies)
            return trial(rows), mds_check(rows)

        return runner.measure_copies(tool, work, setup, processes=processes)

    own = partial(mds.shardmill, compression=compression)
    ours = measure("shardmill", lambda rows: partial(own, source=str(rows.folder)), processes=1)
    limit = limits.decoding(runner, workload) + limits.writing(runner, ours)
    rivals: list[Rival] = []
    if compression:
        limit += limits.compressing(runner, workload, "mds")
    else:
        mosaicml = partial(mds.mosaicml, columns=workload.encodings)
        peer = measure("mosaicml", lambda rows: partial(mosaicml, files=rows.files))
        rivals.append((peer, TIMES_MOSAICML[workload.name]))
    neprr = partial(mds.neprr, columns=workload.encodings, compression=compression)
    peer = measure("neprr", lambda rows: partial(neprr, files=rows.files))
    rivals.append((peer, TIMES_NEPRR[compression][workload.name]))
    report.speed(work, ours, rivals, limit=limit, peak_at_most=PEAK_MIB)


def _row_by_row(runner: Runner, report: Report, workload: Workload) -> None:
    work = f"{workload.name}, MDSWriter.write row by row"

    def setup(package: str, copies: int) -> tuple[Trial, Check]:
        trial = partial(mds.row_by_row, files=workload.files, columns=workload.encodings)
        check = mds_check(replace(workload, files=workload.files * copies))
        return partial(trial, package=package, copies=copies), check

    ours = runner.measure_copies("shardmill", work, partial(setup, "shardmill"))
    peer = runner.measure_copies("mosaicml", work, partial(setup, "streaming"))
    limit = limits.serialising(runner, workload) + limits.writing(runner, ours)
    # Most of the memory is the rows.
    report.speed(work, replace(ours, peak_mib=nan), [(peer, TIMES_ROW_BY_ROW)], limit=limit)
