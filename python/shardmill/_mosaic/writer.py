"""A drop-in for `streaming.MDSWriter`."""

from __future__ import annotations

import json
import os
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from .. import _native
from .._batches.encoders import ColumnEncoder
from .._errors import ExistsError, InvalidError, warn
from .._options import StorageOptions, storage
from .destination import Destination, Out
from .numbers import size

if TYPE_CHECKING:
    from typing_extensions import Self


class _Settings(NamedTuple):
    out: str
    mirror: str | None
    storage_options: dict[str, str]
    compression: str | None
    hashes: list[str]
    size_limit: int | None
    overwrite: bool
    uploads: int | None
    attempts: int | None


class MDSWriter:
    """Writes samples, one at a time, to an MDS dataset that appears when the writer finishes.

    Args:
        columns: Each column's name and MDS encoding.
        out: A folder, a URL, or a pair `(local, remote)`.
        keep_local: With a remote destination, also keep a copy in the folder `self.local`.
        compression: `zstd`, `gz`, `br`, `bz2` or `snappy`, with `:LEVEL` or without.
        hashes: The hashes to record for each shard, in sorted order.
        size_limit: Bytes per shard, as a number or as text such as `"64mb"` (powers of 1024).
        exist_ok: Replace the dataset at `out`, at the moment when the new one is complete.
        max_workers: How many shards may be uploading at once.
        retry: How many times a shard that did not arrive whole is sent again.
        progress_bar: Accepted and ignored.
        storage_options: Credentials and settings for the remote store.
    """

    format = "mds"

    def __init__(
        self,
        *,
        columns: Mapping[str, str],
        out: Out,
        keep_local: bool = False,
        compression: str | None = None,
        hashes: Sequence[str] | None = None,
        size_limit: int | str | None = 1 << 26,
        exist_ok: bool = False,
        max_workers: int | None = None,
        retry: int | None = None,
        progress_bar: bool = False,
        storage_options: StorageOptions | None = None,
        **unknown: NoReturn,
    ) -> None:
        if unknown:
            raise InvalidError(f"MDSWriter has no argument named {', '.join(unknown)}")
        if max_workers is not None and max_workers < 1:
            raise InvalidError(f"max_workers must be at least 1, not {max_workers}")
        self.hashes = list(hashes or [])
        if self.hashes != sorted(self.hashes):
            raise InvalidError(f"hashes must be a list in sorted order, not {hashes!r}")
        self.columns = columns
        self.keep_local = keep_local
        self.compression = compression or None
        self.size_limit = _shard_size(size_limit)
        encoders = {name: ColumnEncoder(name, encoding) for name, encoding in columns.items()}

        destination, made = Destination.of(out), None
        if keep_local and not destination.local:
            made = tempfile.mkdtemp(prefix="shardmill-")
            destination = destination._replace(local=made)
        self.local, self.remote = destination
        mirror = destination.mirror(keep_local)
        if mirror and not exist_ok and os.path.isdir(mirror) and os.listdir(mirror):
            raise ExistsError(
                f"{mirror} is not empty; choose another folder, or pass exist_ok=True"
            )
        settings = _Settings(
            out=destination.primary,
            mirror=mirror,
            storage_options=storage(storage_options),
            compression=self.compression,
            hashes=self.hashes,
            size_limit=self.size_limit,
            overwrite=bool(exist_ok),
            uploads=max_workers,
            attempts=None if retry is None else 1 + max(retry, 0),
        )
        try:
            self._native = _native.RowWriter(dict(columns), encoders, settings)
        except BaseException:
            if made:
                with suppress(OSError):
                    os.rmdir(made)
            raise
        # This also runs at exit, while the interpreter can still wait for the clean-up.
        self._unfinished = weakref.finalize(self, _discard, self._native)

        config = self.get_config()
        self.column_names: list[str] = config["column_names"]
        self.column_encodings: list[str] = config["column_encodings"]
        self.column_sizes: list[int | None] = config["column_sizes"]

    def get_config(self) -> dict[str, Any]:
        """The columns, compression, hashes and size limit, as every shard records them."""
        config: dict[str, Any] = json.loads(self._native.config)
        return config

    def write(self, sample: Mapping[str, Any]) -> None:
        """Adds a sample. One that cannot be encoded raises, and leaves the writer usable."""
        self._native.write(sample)

    def finish(self) -> None:
        """Waits until the store holds every shard, then publishes `index.json`."""
        rows = self._native.finish()
        if self._unfinished.detach() and rows == 0:
            warn("MDSWriter finished with no rows; StreamingDataset refuses an empty dataset")

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if exc_type is None:
            self.finish()
        else:
            self._native.abort()


def _discard(writer: _native.RowWriter) -> None:
    if writer.discard():
        warn("an MDSWriter was not finished, so its rows are gone; call finish() or use `with`")


def _shard_size(limit: int | float | str | None) -> int | None:
    if not limit:
        return None
    limit = size("size_limit", limit)
    if not 0 <= limit < 1 << 32:
        raise InvalidError(f"size_limit must be above 0 and under 4 GiB, not {limit:.0f}")
    return int(limit) or None
