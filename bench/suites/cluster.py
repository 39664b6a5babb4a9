"""Spark beside mosaicml-streaming, Ray beside a local run, and the driver's memory."""

from functools import partial
from pathlib import Path

from bench import minio
from bench.checks import Check, check_count, check_mds, mds_check
from bench.report import Report
from bench.runner import Runner
from bench.trials import cluster, mds
from bench.worker import Reading
from bench.workloads import Workload

TIMES_MOSAICML = {"tabular": 8}
TIMES_DISCARDING = {"text": 1.3, "tokens": 1.3}
TIMES_LOCAL = 1.5
MANY_TASKS = 100_000
MORE_DRIVER_MIB = 100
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
    trial = partial(cluster.dataframe_to_mds, source=workload.folder, columns=workload.encodings)
    ours, peer = (
        runner.measure(tool, work, partial(trial, module=module), mds_check(workload))
        for tool, module in MODULES.items()
    )
    report.speed(work, ours, peer, at_least=TIMES_MOSAICML.get(workload.name))
    measure, at_most = "times a mapInArrow that discards", TIMES_DISCARDING.get(workload.name)
    report.limit(work, measure, ours.seconds / ours.figure("discard_seconds"), at_most=at_most)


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
            result = runner.measure(tool, work, trial, check, env=server.env)
            measure, at_most = f"scratch bytes of {tool}", 0 if tool == "shardmill" else None
            report.limit(work, measure, result.figure("scratch_bytes"), at_most=at_most)


def _ray(runner: Runner, report: Report, workload: Workload) -> None:
    work, check = f'{workload.name}, executor="ray"', mds_check(workload)
    trial = partial(mds.shardmill, source=str(workload.folder))
    local = runner.measure("shardmill local", work, trial, check)
    ours = runner.measure("shardmill", work, partial(cluster.on_ray, source=workload.folder), check)
    report.limit(work, "seconds", ours.seconds, at_most=None)
    report.limit(work, "times the local run", ours.seconds / local.seconds, at_most=TIMES_LOCAL)


def _driver(runner: Runner, report: Report) -> None:
    counts = (100, max(round(MANY_TASKS * runner.scale), 100))
    few, many = (
        runner.measure(
            "shardmill",
            f"driver, {count} tasks",
            partial(cluster.driver, tasks=count),
            _has_rows(count),
        )
        for count in counts
    )
    work, more = f"driver, {counts[1]:,} simulated tasks", many.peak_mib - few.peak_mib
    report.limit(work, "MiB more than with 100", more, at_most=MORE_DRIVER_MIB)
