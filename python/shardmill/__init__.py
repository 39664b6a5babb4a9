"""Streams any number of files, of any size, into MDS shards, into one file, or into trainers."""

import importlib.util as _importlib_util
import sys as _sys
import typing as _typing

from . import _moved
from ._convert.verify import Verification, verify
from ._convert.write import Report
from ._dataset import Dataset
from ._errors import ShardmillError, ShardmillWarning
from ._mosaic.merge import merge_index
from ._mosaic.stream import Stream
from ._mosaic.writer import MDSWriter
from ._native import __version__
from ._readers.files import (
    read,
    read_binary_files,
    read_csv,
    read_delta,
    read_images,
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
    "Stream",
    "StreamingDataLoader",
    "StreamingDataset",
    "Verification",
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
    "read_images",
    "read_ipc",
    "read_jsonl",
    "read_mds",
    "read_parquet",
    "read_text",
    "read_webdataset",
    "verify",
]

# These import torch, which takes seconds and may be missing.
_WITH_TORCH = ("StreamingDataLoader", "StreamingDataset")

if _typing.TYPE_CHECKING:
    from ._mosaic.data_loader import StreamingDataLoader
    from ._mosaic.dataset import StreamingDataset
else:
    if not (_sys.modules.get("torch") or _importlib_util.find_spec("torch")):
        __all__ = [name for name in __all__ if name not in _WITH_TORCH]

    def __getattr__(name: str) -> object:
        if name not in _WITH_TORCH:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if name not in __all__:
            raise ImportError(f"{name} needs torch; run `pip install torch`")
        from ._mosaic import data_loader

        return getattr(data_loader, name)


_moved.install()
