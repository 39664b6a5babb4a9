"""The workloads' rows laid out in other ways: one huge file, very many small ones, text formats."""

import gzip
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import deltalake
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from bench import cache, source_code, workloads
from bench.checks import Row, probes
from bench.runner import TMPFS
from bench.workloads import Workload

FILES_PER_FOLDER = 1000
SMALL_FILES = 50_000


@dataclass(frozen=True)
class Layout:
    """A file or a folder, and what a full pass over it must find."""

    path: Path
    rows: int
    first_row: Row
    last_row: Row

    @classmethod
    def of(cls, workload: Workload, path: Path | None = None) -> "Layout":
        rows = probes(workload)
        return cls(path or workload.folder, workload.rows, rows[0], rows[workload.rows - 1])


def gigabyte(scale: float) -> Workload:
    return workloads.load("text", scale).repeated(2)


def one_row_group(workload: Workload) -> Layout:
    """Uncompressed, so that the file is as large as its rows are."""

    def write(folder: Path) -> None:
        table = pq.read_table(workload.folder)
        pq.write_table(table, folder / "all.parquet", row_group_size=len(table), compression="none")

    return Layout.of(workload, cache.build_once(_beside(workload, "group"), write) / "all.parquet")


def one_text_file(workload: Workload, extension: str) -> Layout:
    name = f"all.{extension}"

    def write(folder: Path) -> None:
        frame = pl.scan_parquet(list(workload.files))
        {"csv": frame.sink_csv, "jsonl": frame.sink_ndjson}[extension](folder / name)

    return Layout.of(workload, cache.build_once(_beside(workload, extension), write) / name)


def repeated_text_file(workload: Workload, extension: str, times: int) -> Path:
    once = one_text_file(workload, extension).path

    def write(folder: Path) -> None:
        data = once.read_bytes()
        header = data.index(b"\n") + 1 if extension == "csv" else 0
        with (folder / once.name).open("wb") as file:
            file.writelines([data, *[memoryview(data)[header:]] * (times - 1)])
        # Writing it out must not take CPU time from a run.
        os.sync()

    if times == 1:
        return once
    return cache.build_once(_beside(workload, f"{extension}-x{times}"), write) / once.name


def remove_repeated_text_files(workload: Workload) -> None:
    """Each takes gigabytes."""
    for folder in workload.folder.parent.glob(f"{workload.folder.name}-*-x*"):
        shutil.rmtree(folder)


@contextmanager
def as_mds(workload: Workload) -> Iterator[Path]:
    import shardmill as sm

    with tempfile.TemporaryDirectory(prefix="bench-mds-", dir=TMPFS) as folder:
        sm.read_parquet(workload.files).write_mds(folder)
        yield Path(folder)


def link_shards(folders: Iterable[Path], shards: int, rows: int) -> None:
    """Makes a dataset in each folder. All their shards are links to one, of a byte a row."""
    import shardmill as sm

    first, *others = folders
    sm.from_arrow(pa.table({"id": np.zeros(rows, np.uint8)})).write_mds(first)
    index = json.loads((first / "index.json").read_text())
    (entry,) = index["shards"]
    names = [f"shard.{number:05}.mds" for number in range(shards)]
    index["shards"] = [{**entry, "raw_data": {**entry["raw_data"], "basename": it}} for it in names]
    for folder in (first, *others):
        folder.mkdir(exist_ok=True)
        (folder / "index.json").write_text(json.dumps(index))
        for name in names[folder == first :]:
            (folder / name).symlink_to(os.path.relpath(first / names[0], folder))


def one_row(scale: float, size: int) -> Layout:
    row = {"text": source_code.corpus()[:size]}
    folder = cache.build_once(
        cache.scale_folder(scale) / f"one-row-of-{size}",
        lambda folder: (folder / "row.jsonl").write_text(json.dumps(row)),
    )
    return Layout(folder / "row.jsonl", 1, row, row)


def gzipped_jsonl(workload: Workload) -> Path:
    """A folder with one file for each of the workload's."""

    def write(folder: Path) -> None:
        for file in workload.files:
            lines = pl.read_parquet(file).write_ndjson().encode()
            (folder / f"{file.stem}.jsonl.gz").write_bytes(gzip.compress(lines, 6, mtime=0))

    return cache.build_once(_beside(workload, "jsonl-gz"), write)


def delta_table(files: Layout) -> Layout:
    """The same files, as hard links, under a Delta log."""

    def write(folder: Path) -> None:
        shutil.copytree(files.path, folder, copy_function=os.link, dirs_exist_ok=True)
        deltalake.convert_to_deltalake(folder)

    return replace(
        files, path=cache.build_once(files.path.with_name(f"{files.path.name}-delta"), write)
    )


def small_files(scale: float, count: int, rows_per_file: int) -> Layout:
    """Five tabular columns in `count` files. Folders after the first hold hard links into it."""
    workload = workloads.load("tabular", scale)
    source = pq.read_table(workload.files[0], columns=["id", "user", "price", "score", "referrer"])
    rows_per_file = min(rows_per_file, len(source))

    def rows_of(number: int) -> pa.Table:
        start = number % FILES_PER_FOLDER % (len(source) // rows_per_file) * rows_per_file
        return source.slice(start, rows_per_file)

    def write(root: Path) -> None:
        for number in range(count):
            folder, position = divmod(number, FILES_PER_FOLDER)
            if position == 0:
                (root / f"{folder:04}").mkdir()
            file = f"{root}/{folder:04}/part-{number:07}.parquet"
            if folder == 0:
                pq.write_table(rows_of(number), file)
            else:
                os.link(f"{root}/0000/part-{position:07}.parquet", file)

    root = cache.build_once(_beside(workload, f"{count}-files-of-{rows_per_file}"), write)
    first, last = rows_of(0).to_pylist()[0], rows_of(count - 1).to_pylist()[-1]
    return Layout(root, count * rows_per_file, first, last)


def _beside(workload: Workload, suffix: str) -> Path:
    return workload.folder.with_name(f"{workload.folder.name}-{suffix}")
