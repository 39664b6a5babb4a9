"""Streams any number of files, of any size, into MDS shards, into one file, or into trainers."""

from . import _moved
from ._convert.write import Report
from ._dataset import Dataset
from ._errors import ShardmillError, ShardmillWarning
from ._mosaic.merge import merge_index
from ._mosaic.writer import MDSWriter
from ._native import __version__
from ._readers.files import (
    read,
    read_binary_files,
    read_csv,
    read_delta,
    read_ipc,
    read_jsonl,
    read_mds,
    read_parquet,
    read_text,
    read_webdataset,
)
from ._readers.polars import from_polars
from ._readers.sources import from_arrow, read_files
from ._train.causal_lm import causal_lm
from ._train.mix import mix

__all__ = [
    "Dataset",
    "MDSWriter",
    "Report",
    "ShardmillError",
    "ShardmillWarning",
    "__version__",
    "causal_lm",
    "from_arrow",
    "from_polars",
    "merge_index",
    "mix",
    "read",
    "read_files",
    "read_binary_files",
    "read_csv",
    "read_delta",
    "read_ipc",
    "read_jsonl",
    "read_mds",
    "read_parquet",
    "read_text",
    "read_webdataset",
]

_moved.install()
