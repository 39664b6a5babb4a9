"""Parquet on MinIO to MDS on MinIO, directly and with latency. The server shares the cores."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from bench import limits, minio
from bench.checks import check_mds
from bench.launch import Trial
from bench.report import Report
from bench.runner import CORES, Result, Runner
from bench.trials import mds
from bench.worker import Reading
from bench.workloads import Workload
from tests.support.servers import FaultProxy, Minio

TIMES_MOSAICML = 2
LATENCY_SECONDS = 0.05
SLOWDOWN_WITH_LATENCY = 1.3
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
    limit = limits.transferring(runner, work, server, "in", ours.figure("output_bytes"))
    limit += limits.decoding(runner, workload)
    report.speed(work, ours, [(peer, TIMES_MOSAICML)], limit=limit)
    if ours.figure("disk_bytes") > BOOKKEEPING_BYTES:
        runner.failures.append(f"{work} wrote to a disk")

    # The proxy takes CPU from the same cores, so the target is judged against the same proxy
    # without latency.
    with FaultProxy(server) as proxy:
        proxied = measure("shardmill", f"{work}, proxy", trial, proxy.env)
        proxy.latency = LATENCY_SECONDS
        delayed = measure("shardmill", f"{work}, delayed", trial, proxy.env)
    slowdown = delayed.seconds / proxied.seconds
    measure_name = f"times as long at +{LATENCY_SECONDS * 1000:.0f} ms a request"
    report.bound(work, measure_name, slowdown, at_most=SLOWDOWN_WITH_LATENCY)
    theirs = f"{peer.figure('scratch_bytes') / 2**20:.0f} MiB"
    report.bound(
        work, f"scratch bytes (mosaicml: {theirs})", ours.figure("scratch_bytes"), at_most=0
    )
