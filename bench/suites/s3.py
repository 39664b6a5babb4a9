"""Parquet on MinIO to MDS on MinIO, directly and with latency. The server shares the cores."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from bench import minio
from bench.checks import check_mds
from bench.launch import Trial
from bench.report import Report
from bench.runner import CORES, Result, Runner
from bench.trials import mds
from bench.worker import Reading
from bench.workloads import Workload
from tests.servers import FaultProxy, Minio

TIMES_MOSAICML = 2
LATENCY_SECONDS = 0.05
SLOWDOWN_WITH_LATENCY = 1.5
# The kernel charges a process a page for each access time that its reads update.
BOOKKEEPING_BYTES = 256 << 10


def run(runner: Runner, report: Report) -> None:
    for workload in runner.workloads():
        with minio.serve() as server:
            _convert(runner, report, workload, server)


def _convert(runner: Runner, report: Report, workload: Workload, server: Minio) -> None:
    urls = minio.upload(server, workload.files, "in")
    out = server.url("out")

    def check(folder: Path, _: list[Reading]) -> None:
        minio.download(server, "out", folder)
        minio.remove(server, "out")
        check_mds(workload, folder)

    def measure(
        tool: str, work: str, trial: Trial, env: Mapping[str, str], processes: int = 1
    ) -> Result:
        # A failed run leaves objects behind, which the next would refuse to overwrite.
        minio.remove(server, "out")
        return runner.measure(
            tool, work, trial, check, processes=processes, env=env, watch_scratch=True
        )

    work = f"{workload.name}, MinIO to MinIO"
    trial = partial(mds.shardmill, source=f"{server.url('in')}/", out=out)
    ours = measure("shardmill", work, trial, server.env)
    peer_trial = partial(mds.mosaicml_s3, urls=urls, out=out, columns=workload.encodings)
    peer = measure("mosaicml", work, peer_trial, server.env, CORES)
    report.speed(work, ours, peer, at_least=TIMES_MOSAICML)
    report.limit(work, "scratch bytes", ours.figure("scratch_bytes"), at_most=0)
    elsewhere = ours.figure("disk_bytes")
    report.limit(work, "bytes to any other disk", elsewhere, at_most=BOOKKEEPING_BYTES)
    report.limit(work, "scratch bytes of mosaicml", peer.figure("scratch_bytes"), at_most=None)

    # The proxy takes CPU from the same cores, so the target is judged against the same proxy
    # without latency. The ratio to the direct run is shown too.
    with FaultProxy(server) as proxy:
        proxied = measure("shardmill", f"{work}, proxy", trial, proxy.env)
        proxy.latency = LATENCY_SECONDS
        work = f"{workload.name}, +{LATENCY_SECONDS * 1000:.0f} ms a request"
        delayed = measure("shardmill", work, trial, proxy.env)
    report.limit(work, "seconds", delayed.seconds, at_most=None)
    slowdown = delayed.seconds / proxied.seconds
    report.limit(work, "times the proxy at 0 ms", slowdown, at_most=SLOWDOWN_WITH_LATENCY)
    report.limit(work, "times the direct run", delayed.seconds / ours.seconds, at_most=None)
