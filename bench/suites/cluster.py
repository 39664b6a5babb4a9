"""Spark beside mosaicml-streaming, Ray beside a local run, and the driver's memory."""

from dataclasses import replace
from functools import partial
from math import nan
from pathlib import Path

from bench import limits, minio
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
        runner.measure(tool, work, partial(trial, module=module), mds_check(workload), repeat=1)
        for tool, module in MODULES.items()
    )
    discarding = ours.figure("discard_seconds")
    rivals = [(peer, TIMES_MOSAICML.get(workload.name))]
    # The memory is in other processes than the one measured.
    limit = discarding + limits.writing(runner, ours)
    report.speed(work, replace(ours, peak_mib=nan), rivals, limit=limit)
    measure, at_most = "times a mapInArrow that discards", TIMES_DISCARDING.get(workload.name)
    report.bound(work, measure, ours.seconds / discarding, at_most=at_most)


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
            measure, at_most = f"scratch bytes of {tool}", 0 if tool == "shardmill" else None
            report.bound(work, measure, result.figure("scratch_bytes"), at_most=at_most)


def _ray(runner: Runner, report: Report, workload: Workload) -> None:
    work, check = f'{workload.name}, executor="ray"', mds_check(workload)
    trial = partial(mds.shardmill, source=str(workload.folder))
    local = runner.measure("shardmill local", work, trial, check)
    trial = partial(cluster.on_ray, source=workload.folder)
    ours = runner.measure("shardmill", work, trial, check, repeat=1)
    limit = limits.decoding(runner, workload) + limits.writing(runner, ours)
    report.speed(work, replace(ours, peak_mib=nan), [], limit=limit)
    report.bound(work, "times the local run", ours.seconds / local.seconds, at_most=TIMES_LOCAL)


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
    report.bound(work, "MiB more than with 100", more, at_most=MORE_DRIVER_MIB)
