"""The methods that write a dataset."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from .._native import Dataset as Native
from .._native import write
from .._options import (
    Executor,
    Path,
    Size,
    StorageOptions,
    encoded,
    is_on_ray,
    storage,
)
from .options import Part, job_options, mds_options
from .progress import meter

if TYPE_CHECKING:
    pass


class Step(TypedDict):
    name: str
    rows_in: int
    rows_out: int


@dataclass(frozen=True)
class Report:
    """The outcome of a write. Rows, bytes and files are those of the whole output.

    While a job has `missing_parts`, nothing is published, and they are those of this part.
    """

    rows: int
    bytes: int
    files: int
    retries: int
    skipped_rows: int
    resumed_rows: int
    seconds: float
    missing_parts: tuple[int, ...] = ()
    steps: tuple[Step, ...] = field(default=(), hash=False)
    tokens: int = 0
    padded_tokens: int = 0
    dropped_tokens: int = 0


class Writable:
    @property
    def _native(self) -> Native:
        raise NotImplementedError

    def write_mds(
        self,
        out: Path,
        *,
        compression: str | None = None,
        hashes: Sequence[str] | None = ("xxh3_64",),
        shard_size: Size | None = "64MiB",
        encodings: Mapping[str, str] | None = None,
        nulls: Literal["keep", "drop", "error"] = "keep",
        fill: Mapping[str, Any] | None = None,
        overwrite: bool = False,
        resume: bool = False,
        append: bool = False,
        part: Part | None = None,
        storage_options: StorageOptions | None = None,
        executor: Executor = "local",
    ) -> Report:
        """Writes an MDS dataset, which appears whole or not at all.

        `encodings` and `fill` are by column. `overwrite` replaces a dataset once the new one is
        whole. `resume` goes on with this job if it was stopped, and does nothing if it is done.
        `append` adds to a dataset. `part=(i, n)` does one share of a job that `n` processes run,
        of which the last to finish publishes. `executor="ray"` spreads the work over a Ray cluster.
        """
        how = mds_options(
            compression=compression,
            hashes=hashes,
            shard_size=shard_size,
            encodings=encodings,
            nulls=nulls,
            fill=fill,
            overwrite=overwrite,
            resume=resume,
            append=append,
            part=part,
            storage_options=storage_options,
        )
        return self._write(out, how, executor, "mds")

    def write_parquet(
        self,
        path: Path,
        *,
        compression: str | None = None,
        max_file_size: Size | None = None,
        overwrite: bool = False,
        resume: bool = False,
        part: Part | None = None,
        storage_options: StorageOptions | None = None,
        executor: Executor = "local",
    ) -> Report:
        """Writes one Parquet file, which appears whole or not at all.

        Parquet inputs of one schema are copied undecoded; anything else gets zstd unless
        `compression` says otherwise. `max_file_size` makes `path` a folder of ordered parts,
        which takes `resume` and `part` as `write_mds` does.
        """
        how = {"format": "parquet", "compression": compression, "max_file_size": max_file_size}
        job = job_options(overwrite, resume, part)
        return self._write_file(path, how, job, storage_options, executor)

    def write_csv(
        self,
        path: Path,
        *,
        compression: str | None = None,
        max_file_size: Size | None = None,
        escape_formulas: bool = False,
        overwrite: bool = False,
        resume: bool = False,
        part: Part | None = None,
        storage_options: StorageOptions | None = None,
        executor: Executor = "local",
    ) -> Report:
        """Writes one CSV file, as `write_parquet` does. `.tsv`, `.gz` and `.zst` are honoured.

        `escape_formulas` keeps spreadsheets from running cells, by an apostrophe before them.
        """
        how = {"format": "csv", "compression": compression, "max_file_size": max_file_size}
        sink, job = (
            {**how, "escape_formulas": escape_formulas},
            job_options(overwrite, resume, part),
        )
        return self._write_file(path, sink, job, storage_options, executor)

    def write_jsonl(
        self,
        path: Path,
        *,
        compression: str | None = None,
        max_file_size: Size | None = None,
        overwrite: bool = False,
        resume: bool = False,
        part: Part | None = None,
        storage_options: StorageOptions | None = None,
        executor: Executor = "local",
    ) -> Report:
        """Writes one JSON Lines file, as `write_parquet` does. `.gz` and `.zst` are honoured."""
        how = {"format": "jsonl", "compression": compression, "max_file_size": max_file_size}
        job = job_options(overwrite, resume, part)
        return self._write_file(path, how, job, storage_options, executor)

    def write_ipc(
        self,
        path: Path,
        *,
        compression: str | None = None,
        max_file_size: Size | None = None,
        overwrite: bool = False,
        resume: bool = False,
        part: Part | None = None,
        storage_options: StorageOptions | None = None,
        executor: Executor = "local",
    ) -> Report:
        """Writes one Arrow IPC file, as `write_parquet` does, or a stream if named `.arrows`."""
        how = {"format": "ipc", "compression": compression, "max_file_size": max_file_size}
        job = job_options(overwrite, resume, part)
        return self._write_file(path, how, job, storage_options, executor)

    def write_webdataset(
        self,
        folder: Path,
        *,
        max_file_size: Size = "1GiB",
        overwrite: bool = False,
        resume: bool = False,
        part: Part | None = None,
        storage_options: StorageOptions | None = None,
        executor: Executor = "local",
    ) -> Report:
        """Writes a folder of ordered tar shards, with a file for each value of a row.

        A column `__key__` names the samples. Without one they are numbered. A name that ends in
        `.tar` is one archive, unless you pass another `max_file_size`.
        """
        is_one = os.fspath(folder).lower().endswith(".tar") and max_file_size == "1GiB"
        how = {"format": "webdataset", "max_file_size": None if is_one else max_file_size}
        job = job_options(overwrite, resume, part)
        return self._write_file(folder, how, job, storage_options, executor)

    def write_megatron(
        self,
        prefix: Path,
        *,
        overwrite: bool = False,
        resume: bool = False,
        part: Part | None = None,
        storage_options: StorageOptions | None = None,
        executor: Executor = "local",
    ) -> Report:
        """Writes `tokens` as Megatron's `PREFIX.bin` and `PREFIX.idx`, the index last."""
        job = job_options(overwrite, resume, part)
        how = encoded(sink=None, job=job, storage_options=storage(storage_options))
        return self._write(prefix, how, executor, "megatron")

    def _write_file(
        self,
        path: Path,
        sink: Mapping[str, Any],
        job: Mapping[str, Any],
        storage_options: StorageOptions | None,
        executor: Executor,
    ) -> Report:
        how = encoded(sink=sink, job=job, storage_options=storage(storage_options))
        return self._write(path, how, executor, "file")

    def _write(
        self, out: Path, how: str, executor: Executor, sink: Literal["mds", "file", "megatron"]
    ) -> Report:
        on_ray = is_on_ray(executor)
        with self._rows_to_write() as native, meter() as progress:
            report = write(native, os.fspath(out), how, sink, on_ray, progress)
        fields = json.loads(report)
        steps = tuple(fields.pop("steps", ()))
        return Report(missing_parts=tuple(fields.pop("missing_parts", ())), steps=steps, **fields)

    def _rows_to_write(self) -> AbstractContextManager[Native]:
        return nullcontext(self._native)
