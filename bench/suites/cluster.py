"""Spark beside mosaicml-streaming, Ray beside a local run, and the driver's memory."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import nan
from pathlib import Path

from bench import limits, minio
from bench.checks import Check, check_count, check_mds, mds_check
from bench.launch import Trial
from bench.report import Report
from bench.runner import Runner
from bench.trials import cluster, mds
from bench.worker import Reading
from bench.workloads import Workload

MANY_TASKS = 100_000
MODULES = {"shardmill": "shardmill.spark", "mosaicml": "streaming.base.converters"}


def run(runner: Runner, report: Report) -> None:
    for workload in runner.workloads("text", "tokens", "tabular"):
        _spark(runner, report, workload)
    for workload in runner.workloads("text"):
        _scratch(runner, report, workload)
    for workload in runner.workloads():
        _ray(runner, report, workload)
    _driver(runner, report)


def _has_rows(rows: int) -> Check:
    return lambda _, readings: check_count(rows, readings[0].evidence["rows"])


def _spark(runner: Runner, report: Report, workload: Workload) -> None:
    work = f"{workload.name}, dataframe_to_mds"

    def setup(module: str, copies: int) -> tuple[Trial, Check]:
        rows = workload.repeated(copies)
        trial = partial(cluster.dataframe_to_mds, source=rows.folder, columns=workload.encodings)
        return partial(trial, module=module), mds_check(rows)

    ours, peer = (
        runner.measure_copies(tool, work, partial(setup, module), repeat=1)
        for tool, module in MODULES.items()
    )
    discarding = ours.figure("discard_seconds")
    # The memory is in other processes than the one measured.
    limit = discarding + limits.writing(runner, ours)
    report.speed(work, replace(ours, peak_mib=nan), [peer], limit=limit)


def _scratch(runner: Runner, report: Report, workload: Workload) -> None:
    work = f"{workload.name}, dataframe_to_mds to MinIO"
    with minio.serve() as server:

        def check(folder: Path, _: list[Reading]) -> None:
            minio.download(server, "out", folder)
            minio.remove(server, "out")
            check_mds(workload, folder)

        for tool, module in MODULES.items():
            trial = partial(
                cluster.dataframe_to_mds,
                module=module,
                source=workload.folder,
                columns=workload.encodings,
                remote=server.url("out"),
            )
            result = runner.measure(tool, work, trial, check, env=server.env, repeat=1)
            report.figure(work, f"scratch bytes of {tool}", result.figure("scratch_bytes"))


def _ray(runner: Runner, report: Report, workload: Workload) -> None:
    def setup(trial: Callable[..., None], copies: int) -> tuple[Trial, Check]:
        rows = workload.repeated(copies)
        return partial(trial, source=str(rows.folder)), mds_check(rows)

    work = f'{workload.name}, executor="ray"'
    local = runner.measure_copies("shardmill local", work, partial(setup, mds.shardmill), repeat=1)
    on_ray = runner.measure_copies(
        "shardmill", work, partial(setup, cluster.on_ray), repeat=1, copies=local.copies
    )
    measure = f"times as long as without Ray ({local.seconds * local.copies:.1f} s)"
    report.figure(work, measure, on_ray.seconds / local.seconds)


def _driver(runner: Runner, report: Report) -> None:
    counts = (100, max(round(MANY_TASKS * runner.scale), 100))
    few, many = (
        runner.measure(
            "shardmill",
            f"driver, {count} tasks",
            partial(cluster.driver, tasks=count),
            _has_rows(count),
            repeat=1,
        )
        for count in counts
    )
    work, more = f"driver, {counts[1]:,} simulated tasks", many.peak_mib - few.peak_mib
    report.figure(work, "MiB more than with 100", more)
