"""Reading one huge file, very many small ones, and text formats, beside Polars and pyarrow."""

from functools import partial
from pathlib import Path

from bench import layouts, limits, minio
from bench.checks import check_count, mds_check
from bench.layouts import Layout
from bench.passes import first_batch, full_pass, repeated_pass
from bench.report import Report
from bench.runner import CORES, Runner, fastest
from bench.trials import command, read
from bench.worker import Reading
from bench.workloads import Workload

BUDGET = "128MiB"
MANY_FILES = 1_000_000

PARSERS = {
    "polars streaming": read.polars_streaming,
    "polars whole file": read.polars_whole,
    "pyarrow streaming": read.pyarrow_streaming,
    "pyarrow whole file": read.pyarrow_parallel,
}


def run(runner: Runner, report: Report) -> None:
    if "text" in runner.workload_names:
        rows = layouts.gigabyte(runner.scale)
        _huge_file(runner, report, "1 GB row group", rows, layouts.one_row_group(rows))
        _huge_file(runner, report, "1 GB JSONL", rows, layouts.one_text_file(rows, "jsonl"))
    if "tabular" in runner.workload_names:
        _small_files(runner, report)
        _many_files(runner, report)
    for workload in runner.workloads("text", "tabular"):
        for extension in ("jsonl", "csv"):
            _parse(runner, report, workload, extension)
    for workload in runner.workloads("text", "tabular"):
        _jsonl_to_mds(runner, report, workload)
    for workload in runner.workloads("text", "tabular"):
        _delta(runner, report, workload.name, Layout.of(workload))


def _huge_file(runner: Runner, report: Report, name: str, rows: Workload, file: Layout) -> None:
    work = f"{name}, first batch"
    ours = first_batch(runner, "shardmill", work, read.shardmill, file)
    peer = first_batch(runner, "pyarrow", work, read.pyarrow_streaming, file)
    report.figure(work, f"seconds (pyarrow: {peer.seconds:.3f})", ours.seconds)

    with minio.serve() as server:
        [remote] = minio.upload(server, [file.path], "in")
        for place, source in (("local", str(file.path)), ("on MinIO", remote)):
            work = f"{name} {place}, in {BUDGET}"
            trial = partial(command.convert, source=source, flags=["--memory", BUDGET])
            check, env = mds_check(rows), server.env
            converted = runner.measure("shardmill", work, trial, check, env=env, repeat=1)
            reader = partial(read.shardmill, memory=BUDGET)
            passed = full_pass(runner, "shardmill", work, reader, file, url=source, env=env)
            peaks = {"Peak MiB, convert": converted.peak_mib, "iter_batches": passed.peak_mib}
            report.figures(work, peaks)


def _small_files(runner: Runner, report: Report) -> None:
    count = max(1, round(layouts.SMALL_FILES * runner.scale))
    files = layouts.small_files(runner.scale, count, rows_per_file=100)

    work = f"{count:,} small files, first batch"
    ours = first_batch(runner, "shardmill", work, read.shardmill, files)
    peer = first_batch(runner, "polars streaming", work, read.polars_streaming, files)
    report.speed(work, ours, [peer])

    work = f"{count:,} small files, full pass"
    ours = repeated_pass(runner, "shardmill", work, read.shardmill, files)
    peer = fastest(
        repeated_pass(runner, "polars streaming", work, read.polars_streaming, files),
        repeated_pass(runner, "polars whole", work, read.polars_whole, files),
    )
    report.speed(work, ours, [peer])


def _many_files(runner: Runner, report: Report) -> None:
    """Two counts a factor of ten apart, so that fixed costs cancel out of the memory per file."""
    few = max(1, round(MANY_FILES * runner.scale / 10))
    many = few * 10
    listings, passes = [], []
    for count in (few, many):
        files = layouts.small_files(runner.scale, count, rows_per_file=1)
        trial = partial(read.list_files, source=str(files.path))
        check = partial(_check_listing, count)
        listings.append(runner.measure("shardmill", f"{count:,} files, listing", trial, check))
        work = f"{count:,} files, full pass"
        passes.append(full_pass(runner, "shardmill", work, read.shardmill, files))

    for name, (small, large) in (("listing", listings), ("full pass", passes)):
        work = f"{many:,} files, {name}"
        per_file = (large.peak_mib - small.peak_mib) * 2**20 / (many - few)
        report.figure(work, "bytes of memory a file", per_file)
        growth = large.seconds / small.seconds
        measure = f"times as long as {few:,} files ({large.seconds:.1f} s in all)"
        report.figure(work, measure, growth)


def _delta(runner: Runner, report: Report, name: str, files: Layout) -> None:
    work = f"{name}, Delta table"
    bare = repeated_pass(runner, "shardmill", f"{name}, bare Parquet", read.shardmill, files)
    table = repeated_pass(runner, "shardmill", work, read.shardmill, layouts.delta_table(files))
    measure = "times as long as its bare Parquet files"
    report.figure(work, measure, table.seconds / bare.seconds)


def _check_listing(count: int, _: Path, readings: list[Reading]) -> None:
    check_count(count, readings[0].evidence["files"])


def _parse(runner: Runner, report: Report, workload: Workload, extension: str) -> None:
    file = layouts.one_text_file(workload, extension)
    work = f"{workload.name}, parse {extension.upper()}"
    ours = repeated_pass(runner, "shardmill", work, read.shardmill, file)
    peers = [repeated_pass(runner, tool, work, reader, file) for tool, reader in PARSERS.items()]
    report.speed(work, ours, [fastest(*peers)])


def _jsonl_to_mds(runner: Runner, report: Report, workload: Workload) -> None:
    folder = layouts.gzipped_jsonl(workload)
    work = f"{workload.name}, JSONL.gz to MDS"
    check = mds_check(workload)
    trial = partial(read.shardmill_jsonl_to_mds, source=str(folder))
    ours = runner.measure_rounds("shardmill", work, trial, check)
    files = sorted(folder.iterdir())
    trial = partial(read.mosaicml_jsonl_to_mds, files=files, columns=workload.encodings)
    peer = runner.measure("mosaicml", work, trial, check, processes=CORES)
    limit = limits.gunzipping(runner, work, files) + limits.writing(runner, ours)
    report.speed(work, ours, [peer], limit=limit)
