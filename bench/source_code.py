"""Real text: the Python source of the packages that `requirements-dev.txt` pins, a file a row."""

import functools
import json
import shutil
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from bench import cache

BYTES = 400_000_000
FILES = 8
GROUP_ROWS = 500


@functools.cache
def corpus() -> str:
    """All the files, joined. Each character beyond Latin-1 would make Python's string larger."""
    return "".join(_texts()).encode("latin-1", "backslashreplace").decode("latin-1")


def _texts() -> Iterator[str]:
    packages = Path(sysconfig.get_path("purelib"))
    for file in sorted(packages.rglob("*.py")):
        if not file.is_relative_to(packages / "shardmill"):
            yield file.read_text(errors="replace")


def folder(scale: float) -> Path:
    """It holds the same rows in `parquet/` and in `jsonl/`, with zstd."""
    home = cache.scale_folder(scale) / "source-code"
    if home.exists():
        return home
    texts: list[str] = []
    left = BYTES * scale
    for text in _texts():
        if left <= 0:
            break
        texts.append(text)
        left -= len(text)
    numbers = range(len(texts))
    table = pa.table({"id": numbers, "coin": [n * 7919 % 1000 for n in numbers], "text": texts})
    unfinished = home.with_suffix(".unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)
    for name in ("parquet", "jsonl"):
        (unfinished / name).mkdir(parents=True)
    for index in range(FILES):
        part = table[len(table) * index // FILES : len(table) * (index + 1) // FILES]
        pq.write_table(part, unfinished / "parquet" / f"{index}.parquet", row_group_size=GROUP_ROWS)
        with pa.output_stream(unfinished / "jsonl" / f"{index}.jsonl.zst") as lines:
            lines.write("".join(f"{json.dumps(row)}\n" for row in part.to_pylist()).encode())
    return unfinished.rename(home)
