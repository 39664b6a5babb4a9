"""Checks a stored MDS dataset."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass

from .. import _native
from .._options import Path, Size, StorageOptions, encoded, storage


@dataclass(frozen=True)
class Verification:
    """What a sound dataset holds."""

    rows: int
    bytes: int
    files: int
    unhashed_files: int


def verify(
    path: Path,
    *,
    storage_options: StorageOptions | None = None,
    memory: Size | None = None,
    threads: int | None = None,
) -> Verification:
    """Reads every shard of an MDS dataset, and checks its size, hashes and offsets.

    Raises a `ValueError` that names the shards which are damaged or missing, up to 20 of them.
    Warns of shards without a hash, in which a changed value cannot be seen.
    """
    resources = encoded(memory=memory, threads=threads)
    found = json.loads(_native.verify(os.fspath(path), storage(storage_options), resources))
    return Verification(found["rows"], found["bytes"], found["files"], found["unhashed_files"])
