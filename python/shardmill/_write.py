"""The methods that write a dataset."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from . import _native
from ._errors import InvalidError
from ._options import Path, Size, StorageOptions, encoded, name_list, storage


@dataclass(frozen=True)
class Report:
    """The outcome of a write. Rows, bytes and files are those of the whole output."""

    rows: int
    bytes: int
    files: int
    retries: int
    skipped_rows: int
    resumed_rows: int
    seconds: float


class Writable:
    _native: _native.Dataset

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
        storage_options: StorageOptions | None = None,
    ) -> Report:
        """Writes an MDS dataset, which appears whole or not at all.

        `encodings` and `fill` are by column. `overwrite` replaces a dataset once the new one is
        whole. `resume` goes on with this job if it was stopped, and does nothing if it is done.
        """
        how = encoded(
            compression=compression,
            hashes=name_list(hashes or ()),
            shard_size=shard_size,
            mapping={
                "encodings": dict(encodings or {}),
                "nulls": nulls,
                "fill": {name: list(_spelled(value)) for name, value in (fill or {}).items()},
            },
            existing=_existing(overwrite, resume),
            storage_options=storage(storage_options),
        )
        return Report(**json.loads(self._native.write_mds(os.fspath(out), how, None)))


def _existing(overwrite: bool, resume: bool) -> str:
    if overwrite and resume:
        raise InvalidError("pass overwrite=True or resume=True, not both")
    return "overwrite" if overwrite else "resume" if resume else "refuse"


def _spelled(value: Any) -> bytes:
    """A fill value as `--fill` takes it."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, bytes):
        return value
    if value is None:
        raise InvalidError('None cannot fill a null; leave the column out, with nulls="keep"')
    if isinstance(value, bool | int | float | list | tuple | dict):
        return json.dumps(value).encode()
    return (value.isoformat() if hasattr(value, "isoformat") else str(value)).encode()
