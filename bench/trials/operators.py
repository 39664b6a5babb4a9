"""Tokenising, filtering and removing duplicates. Loading a tokenizer is timed for no tool."""

import sys
import time
from pathlib import Path
from typing import Any, Literal

from bench.worker import Worker

LENGTH = 2048


def shardmill_tokens(
    worker: Worker,
    *,
    source: Path,
    tokenizer: Path,
    method: Literal["concat", "best_fit"] = "concat",
    shuffle: bool = False,
    threads: int = 2,
) -> None:
    import shardmill as sm

    documents = sm.read(source, threads=threads).tokenize(tokenizer)
    rows = documents.pack(LENGTH, method=method)
    with worker.timed():
        cpu, own = time.process_time(), time.thread_time()
        report = (rows.shuffle() if shuffle else rows).write_mds(worker.out)
        serial = (time.thread_time() - own) / (time.process_time() - cpu)
    worker.reading.figures.update(padding=report.padded_tokens / report.tokens, serial=serial)
    worker.reading.evidence["count"] = report.tokens - report.padded_tokens + report.dropped_tokens


def tokenizers(worker: Worker, *, source: Path, tokenizer: Path, packages: Path) -> None:
    """From strings that are in memory already."""
    sys.path.insert(0, str(packages))
    import pyarrow.parquet as pq
    from tokenizers import Tokenizer

    texts = pq.read_table(source)["text"].to_pylist()
    encode = Tokenizer.from_file(str(tokenizer)).compile().encode_batch
    with worker.timed():
        batches = (encode(texts[at : at + 1000]) for at in range(0, len(texts), 1000))
        worker.reading.evidence["count"] = sum(len(it) + 1 for batch in batches for it in batch)


def gigatoken(worker: Worker, *, source: Path, tokenizer: Path, packages: Path) -> None:
    sys.path.insert(0, str(packages))
    import awkward
    import gigatoken

    loaded = gigatoken.Tokenizer.from_json(tokenizer.read_text())
    with worker.timed():
        ids = loaded.encode_files(gigatoken.ParquetFileSource(sorted(source.iterdir())))
    worker.reading.evidence["count"] = int(awkward.sum(awkward.num(ids))) + len(ids)


def datatrove(worker: Worker, *, source: Path, tokenizer: Path, packages: Path) -> None:
    sys.path.append(str(packages))
    from datatrove.pipeline.readers import ParquetReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    writer = DocumentTokenizer(
        output_folder=str(worker.out),
        tokenizer_name_or_path=str(tokenizer),
        eos_token="<|endoftext|>",
        shuffle_documents=False,
        batch_size=500,
    )
    with worker.timed():
        writer.run(ParquetReader(str(source)).run())
    worker.reading.evidence["count"] = sum(it.stat().st_size for it in worker.out.glob("*.ds")) // 2


def _written(worker: Worker) -> str:
    worker.out.mkdir(exist_ok=True)
    return str(worker.out / "rows.parquet")


def shardmill_filter(worker: Worker, *, source: Path, condition: str) -> None:
    import shardmill as sm

    with worker.timed():
        sm.read(source).filter(condition).write_parquet(_written(worker))


def polars_filter(worker: Worker, *, source: Path, condition: str) -> None:
    import polars as pl

    with worker.timed():
        pl.scan_parquet(source).filter(pl.sql_expr(condition)).sink_parquet(_written(worker))


def shardmill_distinct(worker: Worker, *, source: Path, memory: str) -> None:
    import shardmill as sm

    with worker.timed():
        sm.read(source, memory=memory).distinct("text").write_parquet(_written(worker))


def duckdb_distinct(worker: Worker, *, source: Path, memory: str) -> None:
    """It need keep neither the first row nor the order."""
    import duckdb

    out = _written(worker)
    settings: dict[str, Any] = {
        "threads": 2,
        "memory_limit": memory,
        "temp_directory": f"{out}.tmp",
    }
    database = duckdb.connect(config={**settings, "preserve_insertion_order": False})
    rows = f"select distinct on (text) * from '{source}/*.parquet'"
    with worker.timed():
        database.sql(f"copy ({rows}) to '{out}' (compression zstd)")
