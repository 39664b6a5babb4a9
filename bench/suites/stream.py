"""`iter_batches` beside Polars and pyarrow; first batch and handle size beside Ray Data."""

from functools import partial
from pathlib import Path

from bench import layouts, limits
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
# Ray's default reader gives no batch from the small files within twenty minutes.
RAY_OLD_READER = {"RAY_DATA_USE_DATASOURCE_V2": "0"}


def run(runner: Runner, report: Report) -> None:
    for workload in runner.workloads():
        _iterate(runner, report, workload)
    if "text" in runner.workload_names:
        file = layouts.one_row_group(layouts.gigabyte(runner.scale))
        _first_batch(runner, report, "1 GB row group", file, ray_settings={})
    if "tabular" in runner.workload_names:
        count = max(1, round(SMALL_FILES * runner.scale))
        files = layouts.small_files(runner.scale, count, rows_per_file=100)
        _first_batch(runner, report, f"{count:,} small files", files, ray_settings=RAY_OLD_READER)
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
    limit = min(limits.decoding(runner, workload), peer.seconds)
    most = polars.peak_mib * SHARE_OF_POLARS_MEMORY
    report.speed(work, ours, [(peer, 1)], limit=limit, peak_at_most=most)


def _first_batch(
    runner: Runner, report: Report, name: str, layout: Layout, *, ray_settings: dict[str, str]
) -> None:
    def check_columns(_: Path, readings: list[Reading]) -> None:
        # Ray may deliver any block first, which is its fastest way.
        row = readings[0].evidence["first_row"]
        check_row(0, dict.fromkeys(layout.first_row), dict.fromkeys(row))

    work = f"{name}, first batch"
    ours = first_batch(runner, "shardmill", work, read.shardmill, layout)
    trial = partial(read.first_batch, reader=stream.ray_data, source=str(layout.path))
    peer = runner.measure("ray", work, trial, check_columns, env=ray_settings, repeat=1)
    report.bound(work, f"seconds (Ray Data: {peer.seconds:.1f})", ours.seconds)


def _handle(runner: Runner, report: Report, folder: Path, count: int) -> None:
    def check(_: Path, readings: list[Reading]) -> None:
        check_count(count, readings[0].evidence["files"])

    work = f"handle over a list of {count:,} paths"
    ours, peer = (
        runner.measure(tool, work, partial(trial, folder=folder), check, repeat=1)
        for tool, trial in (("shardmill", stream.shardmill_handle), ("ray", stream.ray_handle))
    )
    measure = f"pickled bytes (Ray Data: {peer.figure('handle_bytes'):,.0f})"
    report.bound(work, measure, ours.figure("handle_bytes"), at_most=HANDLE_BYTES)
