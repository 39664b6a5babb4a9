"""The four workloads, each a folder of eight Snappy Parquet files."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bench import cache, generators

FILES = 8
_RECIPES = {
    "text": (generators.text, 200_000),
    "tokens": (generators.tokens, 64_000),
    "tabular": (generators.tabular, 1_000_000),
    "images": (generators.images, 5_000),
}
NAMES = list(_RECIPES)

_MDS_ENCODINGS = {
    pa.int32(): "int32",
    pa.int64(): "int64",
    pa.float32(): "float32",
    pa.float64(): "float64",
    pa.string(): "str",
    pa.binary(): "bytes",
}


@dataclass(frozen=True)
class Workload:
    """Rows in the order of `files`, which are `folder`'s files unless `head` chose some."""

    name: str
    folder: Path
    files: tuple[Path, ...]
    rows_per_file: int

    @property
    def rows(self) -> int:
        return self.rows_per_file * len(self.files)

    @property
    def encodings(self) -> dict[str, str]:
        """What shardmill chooses by itself, for the writers that have to be told."""
        return {
            field.name: f"ndarray:{field.type.value_type}"
            if pa.types.is_list(field.type)
            else _MDS_ENCODINGS[field.type]
            for field in pq.read_schema(self.files[0])
        }

    def head(self, files: int) -> "Workload":
        return replace(self, files=self.files[:files])

    def repeated(self, times: int) -> "Workload":
        """The same rows `times` over, as hard links that take no disk space."""
        if times == 1:
            return self
        files = self.files * times

        def link(folder: Path) -> None:
            for number, file in enumerate(files):
                os.link(file, folder / _file_name(number))

        folder = cache.build_once(self.folder.with_name(f"{self.name}-x{times}"), link)
        return replace(self, folder=folder, files=tuple(sorted(folder.iterdir())))


def load(name: str, scale: float) -> Workload:
    generate, full_rows = _RECIPES[name]
    rows = max(1, round(full_rows * scale / FILES))

    def write(folder: Path) -> None:
        for number in range(FILES):
            rng = np.random.default_rng([NAMES.index(name), number])
            ids = np.arange(number * rows, (number + 1) * rows)
            table = pa.table({"id": ids, **generate(rng, rows)})
            pq.write_table(table, folder / _file_name(number), compression="snappy")

    folder = cache.build_once(cache.scale_folder(scale) / name, write)
    return Workload(name, folder, tuple(sorted(folder.iterdir())), rows)


def _file_name(number: int) -> str:
    return f"part-{number:03}.parquet"
