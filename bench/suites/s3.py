"""Parquet on MinIO to MDS on MinIO, directly and with latency. The server shares the cores."""

from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

from bench import limits, minio
from bench.checks import Check, check_mds
from bench.launch import Trial
from bench.report import Report
from bench.runner import CORES, Result, Runner
from bench.trials import mds
from bench.worker import Reading
from bench.workloads import Workload
from tests.support.servers import FaultProxy, Minio

LATENCY_SECONDS = 0.05
# The kernel charges a process a page for each access time that its reads update.
BOOKKEEPING_BYTES = 256 << 10


def run(runner: Runner, report: Report) -> None:
    for workload in runner.workloads():
        with minio.serve() as server:
            _convert(runner, report, workload, server)


def _convert(runner: Runner, report: Report, workload: Workload, server: Minio) -> None:
    out = server.url("out")

    @cache
    def uploaded(copies: int) -> list[str]:
        return minio.upload(server, workload.repeated(copies).files, f"in-{copies}")

    def check(copies: int, folder: Path, _: list[Reading]) -> None:
        minio.download(server, "out", folder)
        minio.remove(server, "out")
        check_mds(workload.repeated(copies), folder)

    def measure(tool: str, work: str, env: Mapping[str, str], **options: Any) -> Result:
        def setup(copies: int) -> tuple[Trial, Check]:
            # A failed run leaves objects behind, which the next would refuse to overwrite.
            minio.remove(server, "out")
            urls, folder = uploaded(copies), f"{server.url(f'in-{copies}')}/"
            trials = {
                "shardmill": partial(mds.shardmill, source=folder),
                "mosaicml": partial(mds.mosaicml_s3, urls=urls, columns=workload.encodings),
            }
            return partial(trials[tool], out=out), partial(check, copies)

        return runner.measure_copies(tool, work, setup, env=env, watch_scratch=True, **options)

    work = f"{workload.name}, MinIO to MinIO"
    ours = measure("shardmill", work, server.env)
    peer = measure("mosaicml", work, server.env, processes=CORES)
    limit = limits.transferring(runner, work, server, "in-1", ours.figure("output_bytes"))
    report.speed(work, ours, [peer], limit=limit + limits.expanding(runner, workload))
    if ours.figure("disk_bytes") * ours.copies > BOOKKEEPING_BYTES:
        runner.failures.append(f"{work} wrote to a disk")

    # The proxy takes CPU from the same cores, so both runs go through it.
    with FaultProxy(server) as proxy:
        proxied = measure("shardmill", f"{work}, proxy", proxy.env, repeat=1, copies=ours.copies)
        proxy.latency = LATENCY_SECONDS
        delayed = measure("shardmill", f"{work}, delayed", proxy.env, repeat=1, copies=ours.copies)
    figures = {
        f"Times as long at +{LATENCY_SECONDS * 1000:.0f} ms a request": (
            delayed.seconds / proxied.seconds
        ),
        "Seconds without it": proxied.seconds * proxied.copies,
        "Scratch MiB": ours.figure("scratch_bytes") * ours.copies / 2**20,
        "Scratch MiB of mosaicml": peer.figure("scratch_bytes") * peer.copies / 2**20,
    }
    report.figures(work, figures)
