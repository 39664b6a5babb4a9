"""`iter_batches` beside Polars and pyarrow; first batch and handle size beside Ray Data."""

from dataclasses import replace
from functools import partial
from math import nan
from pathlib import Path

from bench import layouts
from bench.checks import check_count, check_row
from bench.layouts import Layout
from bench.passes import first_batch, full_pass
from bench.report import Report
from bench.runner import Runner, fastest
from bench.trials import read, stream
from bench.worker import Reading
from bench.workloads import Workload

SHARE_OF_POLARS_MEMORY = 0.5
SMALL_FILES = 50_000
HANDLE_BYTES = 4096


def run(runner: Runner, report: Report) -> None:
    for workload in runner.workloads():
        _iterate(runner, report, workload)
    if "text" in runner.workload_names:
        file = layouts.one_row_group(layouts.gigabyte(runner.scale))
        _first_batch(runner, report, "1 GB row group", file)
    if "tabular" in runner.workload_names:
        count = max(1, round(SMALL_FILES * runner.scale))
        files = layouts.small_files(runner.scale, count, rows_per_file=100)
        _first_batch(runner, report, f"{count:,} small files", files)
        _handle(runner, report, files.path, count)


def _iterate(runner: Runner, report: Report, workload: Workload) -> None:
    files = Layout.of(workload)
    work = f"{workload.name}, iter_batches"
    ours = full_pass(runner, "shardmill", work, read.shardmill, files)
    polars = full_pass(runner, "polars streaming", work, read.polars_streaming, files)
    peer = fastest(
        polars,
        full_pass(runner, "pyarrow file by file", work, read.pyarrow_streaming, files),
        full_pass(runner, "pyarrow dataset", work, read.pyarrow_parallel, files),
    )
    report.speed(work, ours, peer, at_least=1)
    report.memory(work, ours, at_most=polars.peak_mib * SHARE_OF_POLARS_MEMORY)
    report.limit(work, "MiB over idle of Polars", polars.growth_mib, at_most=None)

    # The peers hand over Arrow memory, so the conversion to numpy has no target of its own.
    work = f"{work} as numpy"
    reader = partial(read.shardmill, batch_format="numpy")
    report.speed(work, full_pass(runner, "shardmill", work, reader, files), peer, at_least=None)


def _first_batch(runner: Runner, report: Report, name: str, layout: Layout) -> None:
    def check_columns(_: Path, readings: list[Reading]) -> None:
        # Ray may deliver any block first, which is its fastest way.
        row = readings[0].evidence["first_row"]
        check_row(0, dict.fromkeys(layout.first_row), dict.fromkeys(row))

    work = f"{name}, first batch"
    ours = first_batch(runner, "shardmill", work, read.shardmill, layout)
    trial = partial(read.first_batch, reader=stream.ray_data, source=str(layout.path))
    peer = runner.measure("ray", work, trial, check_columns)
    # Most of Ray's memory is in processes other than the one measured.
    report.speed(work, ours, replace(peer, peak_mib=nan), at_least=None)


def _handle(runner: Runner, report: Report, folder: Path, count: int) -> None:
    def check(_: Path, readings: list[Reading]) -> None:
        check_count(count, readings[0].evidence["files"])

    work = f"handle over a list of {count:,} paths"
    ours = runner.measure("shardmill", work, partial(stream.shardmill_handle, folder=folder), check)
    peer = runner.measure("ray", work, partial(stream.ray_handle, folder=folder), check)
    report.limit(work, "pickled bytes", ours.figure("handle_bytes"), at_most=HANDLE_BYTES)
    report.limit(work, "pickled bytes of Ray Data", peer.figure("handle_bytes"), at_most=None)
