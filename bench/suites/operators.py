"""The engine's operators on real source code, beside the fastest tokenisers, Polars and DuckDB."""

from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import pyarrow.parquet as pq

from bench import source_code, token_peers
from bench.checks import check_count
from bench.report import Report
from bench.runner import Result, Runner, fastest
from bench.trials import operators
from bench.worker import Reading

DISTINCT_MEMORY = "1GiB"


def run(runner: Runner, report: Report) -> None:
    home = source_code.folder(runner.scale)
    _tokens(runner, report, home)
    source = home / "parquet"
    table = pq.read_table(source)
    half = pc.sum(pc.less(table["coin"], 500)).as_py()
    for share, condition, rows in [
        ("half", "coin < 500", half),
        ("1% of sorted rows", f"id < {len(table) // 100}", len(table) // 100),
    ]:
        work, how = (
            f"filter into Parquet, keeping {share}",
            {"source": source, "condition": condition},
        )
        check = partial(_check_rows, rows)
        ours = runner.measure_rounds(
            "shardmill", work, partial(operators.shardmill_filter, **how), check
        )
        peer = runner.measure_rounds("polars", work, partial(operators.polars_filter, **how), check)
        report.speed(work, ours, [peer])

    work, how = (
        f"distinct text into Parquet, in {DISTINCT_MEMORY}",
        {"source": source, "memory": DISTINCT_MEMORY},
    )
    check = partial(_check_rows, pc.count_distinct(table["text"]).as_py())
    ours = runner.measure_rounds(
        "shardmill", work, partial(operators.shardmill_distinct, **how), check
    )
    peer = runner.measure_rounds("duckdb", work, partial(operators.duckdb_distinct, **how), check)
    report.speed(work, ours, [peer])


def _check_rows(rows: int, out: Path, _: list[Reading]) -> None:
    check_count(rows, pq.read_metadata(out / "rows.parquet").num_rows)


def _tokens(runner: Runner, report: Report, home: Path) -> None:
    usual = {"source": home / "parquet", "tokenizer": token_peers.gpt2()}
    counts: list[int] = []

    def check(_: Path, readings: list[Reading]) -> None:
        # The peers take the few spellings of a special token in the text for that token.
        counts.append(readings[0].evidence["count"])
        check_count(0, abs(counts[-1] - counts[0]) * 1000 // counts[0])

    def ours(work: str, **how: Any) -> Result:
        trial = partial(operators.shardmill_tokens, **{**usual, **how})
        return runner.measure_rounds("shardmill", work, trial, check)

    def peer(name: str) -> Result:
        if name not in runner.tools:
            return Result(name)
        trial = partial(getattr(operators, name), packages=token_peers.packages(name), **usual)
        return runner.measure_rounds(name, "tokenise alone", trial, check)

    work = "Parquet to packed MDS"
    packed, best = ours(work), fastest(peer("tokenizers"), peer("gigatoken"))
    report.speed(work, packed, [best, peer("datatrove")])
    report.figure(
        work,
        "share of the CPU time on the writing thread, %",
        100 * packed.figure("serial"),
    )
    alone = ours(f"{work}, one thread", threads=1)
    report.figure(
        work,
        "two threads over one",
        alone.seconds / packed.seconds,
    )
    times = f"times as long as {work}"
    work = "JSONL.zst to packed MDS"
    report.figure(work, times, ours(work, source=home / "jsonl").seconds / packed.seconds)
    work = "Parquet to packed MDS, shuffled through scratch"
    shuffled = ours(work, shuffle=True)
    report.figure(work, times, shuffled.seconds / packed.seconds)
    work = f"best fit at {operators.LENGTH:,}"
    report.figure(work, "padding, %", 100 * ours(work, method="best_fit").figure("padding"))
