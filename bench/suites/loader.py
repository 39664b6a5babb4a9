"""Shuffled epochs from local MDS and from MinIO, each node's traffic, and a billion rows."""

import os
import re
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

from bench import cache, layouts, limits, minio, workloads
from bench.checks import check_count, epoch_check
from bench.report import Report
from bench.runner import TMPFS, Result, Runner
from bench.trials import loader
from bench.worker import Reading
from bench.workloads import Workload
from tests.support.servers import FaultProxy, Minio

NODES = (2, 4, 8)
# A billion rows, in shards that hold as many as 64 MiB of the tokens workload.
SHARDS, SHARD_ROWS = 125_000, 8_000


def run(runner: Runner, report: Report) -> None:
    with minio.serve() as server:
        for workload in runner.workloads("tokens", "text"):
            _epochs(runner, report, workload, server)
        if "shardmill" in runner.tools:
            _traffic(runner, report, server)
            _billion_rows(runner, report)


def _epochs(runner: Runner, report: Report, workload: Workload, server: Minio) -> None:
    check = epoch_check(workload)

    def measure(tool: str, work: str, source: object) -> Result:
        trial = partial(getattr(loader, tool), source=str(source))
        env = {**server.env, "LITDATA_DISABLE_VERSION_CHECK": "1"}
        return runner.measure_rounds(tool, work, trial, check, env=env)

    chunks = workload.folder.with_name(f"{workload.name}-litdata")
    if "litdata" in runner.tools:
        cache.build_once(chunks, partial(loader.write_litdata, workload.files))
    with layouts.as_mds(workload) as folder:
        minio.upload(server, folder.iterdir(), "mds")
        work = f"{workload.name}, shuffled epoch"
        ours = measure("shardmill", work, folder)
        sources = {"mosaicml": folder, "neprr": folder, "litdata": chunks}
        report.speed(work, ours, [measure(tool, work, it) for tool, it in sources.items()])

    work = f"{workload.name}, shuffled epoch from MinIO"
    ours, peer = (measure(tool, work, server.url("mds")) for tool in ("shardmill", "mosaicml"))
    limit = limits.transferring(runner, work, server, "mds")
    report.speed(work, ours, [peer], limit=limit)
    minio.remove(server, "mds")

    work = f"{workload.name}, shuffled epoch from Parquet"
    limit = limits.decoding(runner, workload)
    report.speed(work, measure("shardmill", work, workload.folder), [], limit=limit)


def _traffic(runner: Runner, report: Report, server: Minio) -> None:
    """The ratio depends on the number of shards, and hardly on their size."""
    import shardmill as sm

    # Fewer rows would not fill a batch on each rank of eight nodes.
    workload = workloads.load("tokens", max(runner.scale, 0.25)).head(1)
    size, rows = workload.rows * 8 << 10, workload.rows
    for shards, tenths in [(128, [10]), (16, [10]), (128, [6, 9, 10])]:
        counts, sizes = {}, {}
        for end in tenths:
            part = (
                sm.read_parquet(workload.files).limit(rows * end // 10).skip(sum(counts.values()))
            )
            with tempfile.TemporaryDirectory(prefix="bench-mds-", dir=TMPFS) as folder:
                prefix, files = f"nodes/{end}", Path(folder)
                counts[prefix] = part.write_mds(files, shard_size=size // shards * 103 // 100).rows
                minio.upload(server, files.iterdir(), prefix)
                sizes |= {f"{end}/{file.name}": file.stat().st_size for file in files.glob("*.mds")}
        shares = {
            f"Fair shares, {nodes} nodes": nodes
            * max(_fetched(server, counts, sizes, node, nodes) for node in range(nodes))
            / sum(sizes.values())
            # The rows that do not fill a last global batch are no node's share.
            / (1 - rows % (2 * nodes * loader.BATCH) / rows)
            for nodes in NODES
        }
        work = f"{len(sizes)} shards" + (" in a mix of three" if len(counts) > 1 else "")
        report.figures(f"The busiest node's fetches, {work}", shares)
        minio.remove(server, "nodes")


def _fetched(
    server: Minio, counts: dict[str, int], sizes: dict[str, int], node: int, nodes: int
) -> int:
    """What a node of two ranks and an empty cache asks for. `counts` has each source's rows."""
    import shardmill as sm

    with FaultProxy(server) as proxy, tempfile.TemporaryDirectory(dir=TMPFS) as folder:
        sources = {name: sm.read(proxy.url(name), storage_options=proxy.options) for name in counts}
        rows = sm.mix(sources, weights=counts) if len(counts) > 1 else sources[min(counts)]
        steps = sum(counts.values()) // (2 * nodes * loader.BATCH)
        for rank in (2 * node, 2 * node + 1):
            launcher = {"RANK": rank, "WORLD_SIZE": 2 * nodes, "LOCAL_WORLD_SIZE": 2}
            with patch.dict(os.environ, {name: str(value) for name, value in launcher.items()}):
                how = {"batch_size": loader.BATCH, "steps": steps, "cache_dir": folder}
                for _ in rows.loader(batch_format="numpy", **how):
                    pass
    total = 0
    for method, path, headers in proxy.requests:
        if method == "GET" and (size := sizes.get(path.partition("/nodes/")[2])):
            bounds = re.fullmatch(r"bytes=(\d+)-(\d+)", headers.get("Range", ""))
            total += int(bounds[2]) + 1 - int(bounds[1]) if bounds else size
    return total


def _billion_rows(runner: Runner, report: Report) -> None:
    def check(_: Path, readings: list[Reading]) -> None:
        check_count(loader.BATCH, readings[0].evidence["rows"])
        check_count(SHARDS * SHARD_ROWS // loader.BATCH, readings[0].evidence["steps"])

    home = cache.ROOT / f"v{cache.DATA_VERSION}-billion-rows"
    folder = cache.build_once(home, lambda it: layouts.link_shards([it], SHARDS, SHARD_ROWS))
    work = "a billion rows, from the index to the first batch"
    result = runner.measure(
        "shardmill", work, partial(loader.first_batch, source=str(folder)), check
    )
    report.figure(work, "seconds", result.seconds)
    report.figure(work, "peak MiB", result.peak_mib)
