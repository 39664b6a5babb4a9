"""Local Parquet to local MDS, beside mosaicml-streaming and neprr-streaming."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import nan

from bench import limits
from bench.checks import Check, mds_check
from bench.launch import Trial
from bench.report import Report
from bench.runner import CORES, Result, Runner
from bench.trials import mds
from bench.workloads import Workload


def run(runner: Runner, report: Report) -> None:
    for compression in (None, "zstd:3"):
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
    peers = []
    if compression:
        limit += limits.compressing(runner, workload, "mds")
    else:
        mosaicml = partial(mds.mosaicml, columns=workload.encodings)
        peers.append(measure("mosaicml", lambda rows: partial(mosaicml, files=rows.files)))
    neprr = partial(mds.neprr, columns=workload.encodings, compression=compression)
    peers.append(measure("neprr", lambda rows: partial(neprr, files=rows.files)))
    report.speed(work, ours, peers, limit=limit)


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
    report.speed(work, replace(ours, peak_mib=nan), [peer], limit=limit)
