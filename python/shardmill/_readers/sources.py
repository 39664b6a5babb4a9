"""Datasets whose rows come from the user's own code or objects."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from .. import _native
from .._dataset import Dataset
from .._errors import InvalidError
from .._functions import ArrowSource, Reader, arrow_sources
from .._options import Path, Paths, Size, StorageOptions, checked_version, encoded
from .files import read

if TYPE_CHECKING:
    from .._functions.file import File


def read_files(
    paths: Paths,
    reader: Callable[[File], Any],
    *,
    version: str | None = None,
    bad_rows: Literal["error", "skip"] = "error",
    natural_order: bool = False,
    storage_options: StorageOptions | None = None,
    memory: Size | None = None,
    threads: int | None = None,
    manifest_dir: Path | None = None,
) -> Dataset:
    """Files of any kind, each read by `reader(file)`, which yields batches.

    A batch has a value for every row in each column, so one row is `{"tokens": [tokens]}`.
    `file` is seekable, and has `path`, `size` and `local_path()`. Up to `threads` files are read
    at once, each only as far ahead as `memory` allows, and their batches come in order.
    `version` vouches that a file always gives the same rows, so that a job can be resumed.
    With `bad_rows="skip"`, a file on which `reader` raises is given up, and counts as one bad row.
    """
    if not callable(reader):
        raise InvalidError("the reader must be a function that takes a file and yields batches")
    files = read(
        paths,
        format="binary",
        bad_rows=bad_rows,
        natural_order=natural_order,
        storage_options=storage_options,
        memory=memory,
        threads=threads,
        manifest_dir=manifest_dir,
    )
    function = Reader(reader, version=checked_version(version), skips=bad_rows == "skip")
    return Dataset(files._native.apply(function))


def from_arrow(source: Any, *, memory: Size | None = None, threads: int | None = None) -> Dataset:
    """The rows of a Hugging Face dataset, or of anything with `__arrow_c_stream__`.

    They are pulled as they are needed.
    """
    arrow_sources.check(source)
    resources = encoded(memory=memory, threads=threads)
    return Dataset(_native.Dataset.source(ArrowSource(source), resources))
