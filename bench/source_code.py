"""Real text: the Python source of the packages that `requirements-dev.txt` pins, a file a row."""

import json
import shutil
import sysconfig
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from bench import cache

BYTES = 400_000_000
FILES = 8
GROUP_ROWS = 500


def folder(scale: float) -> Path:
    """It holds the same rows in `parquet/` and in `jsonl/`, with zstd."""
    home = cache.scale_folder(scale) / "source-code"
    if home.exists():
        return home
    texts: list[str] = []
    left = BYTES * scale
    packages = Path(sysconfig.get_path("purelib"))
    for file in sorted(packages.rglob("*.py")):
        if left > 0 and not file.is_relative_to(packages / "shardmill"):
            texts.append(file.read_text(errors="replace"))
            left -= len(texts[-1])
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
