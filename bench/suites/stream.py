"""`iter_batches` beside Polars and pyarrow; first batch and handle size beside Ray Data."""

from functools import partial
from pathlib import Path

from bench import layouts, limits
from bench.checks import check_count, check_row
from bench.layouts import Layout
from bench.passes import first_batch, long_pass
from bench.report import Report
from bench.runner import Result, Runner, fastest
from bench.trials import read, stream
from bench.worker import Reading
from bench.workloads import Workload

# Ray's default reader gives no batch from the small files within twenty minutes.
RAY_OLD_READER = {"RAY_DATA_USE_DATASOURCE_V2": "0"}


def run(runner: Runner, report: Report) -> None:
    for workload in runner.workloads():
        _iterate(runner, report, workload)
    if "text" in runner.workload_names:
        file = layouts.one_row_group(layouts.gigabyte(runner.scale))
        _first_batch(runner, report, "1 GB row group", file, ray_settings={})
    if "tabular" in runner.workload_names:
        count = max(1, round(layouts.SMALL_FILES * runner.scale))
        files = layouts.small_files(runner.scale, count, rows_per_file=100)
        _first_batch(runner, report, f"{count:,} small files", files, ray_settings=RAY_OLD_READER)
        _handle(runner, report, files.path, count)


def _iterate(runner: Runner, report: Report, workload: Workload) -> None:
    work = f"{workload.name}, iter_batches"

    def measure(tool: str, reader: read.Reader) -> Result:
        return long_pass(runner, tool, work, reader, lambda n: Layout.of(workload.repeated(n)))

    ours = measure("shardmill", read.shardmill)
    peer = fastest(
        measure("polars streaming", read.polars_streaming),
        measure("pyarrow file by file", read.pyarrow_streaming),
        measure("pyarrow dataset", read.pyarrow_parallel),
    )
    limit = limits.decoding(runner, workload)
    report.speed(work, ours, [peer], limit=limit)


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
    report.figure(work, f"seconds (Ray Data: {peer.seconds:.1f})", ours.seconds)


def _handle(runner: Runner, report: Report, folder: Path, count: int) -> None:
    def check(_: Path, readings: list[Reading]) -> None:
        check_count(count, readings[0].evidence["files"])

    work = f"handle over a list of {count:,} paths"
    ours, peer = (
        runner.measure(tool, work, partial(trial, folder=folder), check, repeat=1)
        for tool, trial in (("shardmill", stream.shardmill_handle), ("ray", stream.ray_handle))
    )
    measure = f"pickled bytes (Ray Data: {peer.figure('handle_bytes'):,.0f})"
    report.figure(work, measure, ours.figure("handle_bytes"))
