"""Datasets whose rows come from the user's own code or objects."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import _native
from .._dataset import Dataset
from .._errors import InvalidError
from .._functions import ArrowSource, Reader
from .._options import Path, Paths, Size, StorageOptions, checked_version, encoded
from .files import read

if TYPE_CHECKING:
    from .._functions.file import File


def read_files(
    paths: Paths,
    reader: Callable[[File], Any],
    *,
    version: str | None = None,
    natural_order: bool = False,
    storage_options: StorageOptions | None = None,
    memory: Size | None = None,
    threads: int | None = None,
    manifest_dir: Path | None = None,
) -> Dataset:
    """Files of any kind, each read by `reader(file)`, which yields batches.

    `file` is seekable, and has `path`, `size` and `local_path()`. Up to `threads` files are read
    at once, each only as far ahead as `memory` allows, and their batches come in order.
    `version` vouches that a file always gives the same rows, so that a job can be resumed.
    """
    if not callable(reader):
        raise InvalidError("the reader must be a function that takes a file and yields batches")
    files = read(
        paths,
        format="binary",
        natural_order=natural_order,
        storage_options=storage_options,
        memory=memory,
        threads=threads,
        manifest_dir=manifest_dir,
    )
    return Dataset(files._native.apply(Reader(reader, version=checked_version(version))))


def from_arrow(source: Any, *, memory: Size | None = None, threads: int | None = None) -> Dataset:
    """The rows of anything with `__arrow_c_stream__`, pulled as they are needed and not copied."""
    if not hasattr(source, "__arrow_c_stream__"):
        raise InvalidError(
            f"a {type(source).__name__} has no __arrow_c_stream__; pass a pyarrow table or reader, "
            "a Polars or pandas DataFrame, or a DuckDB relation"
        )
    resources = encoded(memory=memory, threads=threads)
    return Dataset(_native.Dataset.source(ArrowSource(source), resources))
