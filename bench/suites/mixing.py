"""Packing while training beside Zephon, mixes small and large, and rows by number."""

import tempfile
from functools import partial
from pathlib import Path

from bench import cache, layouts, source_code, token_peers
from bench.checks import check_count
from bench.report import Report
from bench.runner import TMPFS, Result, Runner
from bench.trials import loader, mixing
from bench.worker import Reading
from bench.workloads import Workload

# A trillion rows.
SOURCES, SHARDS, SHARD_ROWS = 200, 500, 10_000_000


def run(runner: Runner, report: Report) -> None:
    _online(runner, report)
    for workload in runner.workloads("tokens", "text", "tabular"):
        with tempfile.TemporaryDirectory(prefix="bench-mds-", dir=TMPFS) as folder:
            _stored(runner, report, workload, Path(folder))
    _trillion_rows(runner, report)


def _online(runner: Runner, report: Report) -> None:
    how = {"source": source_code.folder(runner.scale) / "jsonl", "tokenizer": token_peers.gpt2()}
    counts: list[int] = []

    def check(_: Path, readings: list[Reading]) -> None:
        # Each tool drops a few tokens, or documents, at the end of its chunks.
        counts.append(readings[0].evidence["count"])
        check_count(0, abs(counts[-1] - counts[0]) * 100 // counts[0])

    work, peer = "JSONL.zst to an epoch of packed batches, with the index", Result("zephon")
    ours = runner.measure("shardmill", work, partial(mixing.shardmill_online, **how), check)
    if "zephon" in runner.tools:
        trial = partial(mixing.zephon, packages=token_peers.packages("zephon"), **how)
        peer = runner.measure("zephon", work, trial, check, repeat=1)
    report.speed(work, ours, [peer])


def _has_rows(rows: int, _: Path, readings: list[Reading]) -> None:
    check_count(rows, readings[0].evidence["rows"])


def _stored(runner: Runner, report: Report, workload: Workload, folder: Path) -> None:
    import shardmill as sm

    whole = sm.read_parquet(workload.files)
    whole.write_mds(folder / "all")
    how = {"source": folder / "all", "rows": workload.rows}
    work, check = (
        f"{workload.name}, {mixing.LOOKUPS:,} of ds[i] at random",
        partial(_has_rows, mixing.LOOKUPS),
    )
    ours, peer = (
        runner.measure_rounds(tool, work, partial(getattr(mixing, f"{tool}_lookups"), **how), check)
        for tool in ("shardmill", "mosaicml")
    )
    report.speed(work, ours, [peer])
    if workload.name == "tabular":
        return

    def check_epoch(_: Path, readings: list[Reading]) -> None:
        check_count(
            workload.rows // loader.BATCH, len(set(readings[0].evidence["ids"])) // loader.BATCH
        )

    rows, before = {}, 0
    for name, tenths in {"a": 6, "b": 9, "c": 10}.items():
        part = whole.limit(workload.rows * tenths // 10).skip(before)
        rows[folder / name] = part.write_mds(folder / name).rows
        before += rows[folder / name]
    work = f"{workload.name}, a mix of three MDS datasets"
    trials = partial(mixing.mixed, rows=rows), partial(loader.shardmill, source=str(folder / "all"))
    mix, one = (runner.measure_rounds("shardmill", work, trial, check_epoch) for trial in trials)
    report.figure(work, "times as long as one dataset", mix.seconds / one.seconds)


def _trillion_rows(runner: Runner, report: Report) -> None:
    def write(folder: Path) -> None:
        layouts.link_shards((folder / str(it) for it in range(SOURCES)), SHARDS, SHARD_ROWS)

    folder = cache.build_once(cache.ROOT / f"v{cache.DATA_VERSION}-trillion-rows", write)
    last = SOURCES * SHARDS * SHARD_ROWS // 256 // mixing.LOOP_STEPS
    for moment, loop in [("the first batch", 0), ("resumed near the end", last)]:
        work, trial = (
            f"{SOURCES} sources of a trillion rows, {moment}",
            partial(mixing.large_mix, folder=folder, loop=loop),
        )
        result = runner.measure("shardmill", work, trial, partial(_has_rows, 256))
        report.figure(work, "seconds", result.seconds)
        report.figure(work, "peak MiB", result.peak_mib)
