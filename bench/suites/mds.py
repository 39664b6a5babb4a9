"""Local Parquet to local MDS, beside mosaicml-streaming and neprr-streaming."""

from dataclasses import replace
from functools import partial
from math import nan

from bench import limits
from bench.checks import mds_check
from bench.report import Report, Rival
from bench.runner import CORES, Runner
from bench.trials import mds
from bench.workloads import Workload

TIMES_MOSAICML = {"text": 5, "tokens": 5, "tabular": 60, "images": 4}
TIMES_NEPRR: dict[str | None, dict[str, float]] = {
    None: {"text": 2, "tokens": 2, "tabular": 5, "images": 2},
    "zstd:3": {"text": 1.4, "tokens": 1, "tabular": 1.8, "images": 1.8},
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
    check = mds_check(workload)
    files, columns = workload.files, workload.encodings

    trial = partial(mds.shardmill, source=str(workload.folder), compression=compression)
    ours = runner.measure("shardmill", work, trial, check)
    limit = limits.decoding(runner, workload) + limits.writing(runner, ours)
    rivals: list[Rival] = []
    if compression:
        limit += limits.compressing(runner, workload, "mds")
    else:
        trial = partial(mds.mosaicml, files=files, columns=columns)
        peer = runner.measure("mosaicml", work, trial, check, processes=CORES)
        rivals.append((peer, TIMES_MOSAICML[workload.name]))
    trial = partial(mds.neprr, files=files, columns=columns, compression=compression)
    peer = runner.measure("neprr", work, trial, check, processes=CORES)
    rivals.append((peer, TIMES_NEPRR[compression][workload.name]))
    report.speed(work, ours, rivals, limit=limit, peak_at_most=PEAK_MIB)


def _row_by_row(runner: Runner, report: Report, workload: Workload) -> None:
    work = f"{workload.name}, MDSWriter.write row by row"
    check = mds_check(workload)
    trial = partial(mds.row_by_row, files=workload.files, columns=workload.encodings)
    ours = runner.measure("shardmill", work, partial(trial, package="shardmill"), check)
    peer = runner.measure("mosaicml", work, partial(trial, package="streaming"), check)
    limit = limits.serialising(runner, workload) + limits.writing(runner, ours)
    # Most of the memory is the rows.
    report.speed(work, replace(ours, peak_mib=nan), [(peer, TIMES_ROW_BY_ROW)], limit=limit)
