"""Streams any number of files, of any size, into MDS shards, into one file, or into trainers."""

from ._dataset import Dataset
from ._errors import ShardmillError, ShardmillWarning
from ._merge import merge_index
from ._native import __version__
from ._polars import from_polars
from ._read import (
    read,
    read_binary_files,
    read_csv,
    read_ipc,
    read_jsonl,
    read_mds,
    read_parquet,
    read_text,
    read_webdataset,
)
from ._sources import from_arrow, read_files
from ._write import Report
from ._writer import MDSWriter

__all__ = [
    "Dataset",
    "MDSWriter",
    "Report",
    "ShardmillError",
    "ShardmillWarning",
    "__version__",
    "from_arrow",
    "from_polars",
    "merge_index",
    "read",
    "read_files",
    "read_binary_files",
    "read_csv",
    "read_ipc",
    "read_jsonl",
    "read_mds",
    "read_parquet",
    "read_text",
    "read_webdataset",
]
