"""Datasets over files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from . import _native
from ._dataset import Dataset
from ._options import Paths, Size, StorageOptions, encoded, name_list, path_list, storage

if TYPE_CHECKING:
    import pyarrow as pa
    from typing_extensions import Unpack


class _Common(TypedDict, total=False):
    columns: Sequence[str] | None
    schema: pa.Schema | None
    natural_order: bool
    storage_options: StorageOptions | None
    memory: Size | None
    threads: int | None


def read(
    paths: Paths,
    *,
    format: str | None = None,
    columns: Sequence[str] | None = None,
    schema: pa.Schema | None = None,
    natural_order: bool = False,
    storage_options: StorageOptions | None = None,
    memory: Size | None = None,
    threads: int | None = None,
) -> Dataset:
    """Lists files, folders, patterns or URLs, and reads none of their data yet.

    The format follows from the files' names unless it is given. `memory` and `threads` bound
    each pass over the dataset.
    """
    how: dict[str, Any] = {"format": format, "natural_order": natural_order}
    native = _native.Dataset.read(
        path_list(paths),
        encoded(**how, storage_options=storage(storage_options)),
        schema,
        encoded(memory=memory, threads=threads),
    )
    return Dataset(native if columns is None else native.select(name_list(columns)))


def read_parquet(paths: Paths, **options: Unpack[_Common]) -> Dataset:
    """Parquet files, a page at a time. Takes the options of `read`."""
    return read(paths, format="parquet", **options)


def read_mds(paths: Paths, **options: Unpack[_Common]) -> Dataset:
    """MDS datasets, each named by its folder. Takes the options of `read`."""
    return read(paths, format="mds", **options)
