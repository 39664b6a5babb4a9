"""A drop-in for `streaming.base.util.merge_index`."""

from __future__ import annotations

import os
from typing import Any, overload

from .. import _native
from .._errors import InvalidError
from .._options import StorageOptions, storage
from .destination import Destination, Out


@overload
def merge_index(
    index_file_urls: list[Any],
    /,
    out: Out,
    keep_local: bool = True,
    download_timeout: int = 60,
    *,
    storage_options: StorageOptions | None = None,
) -> None: ...


@overload
def merge_index(
    out: Out,
    keep_local: bool = True,
    download_timeout: int = 60,
    *,
    storage_options: StorageOptions | None = None,
) -> None: ...


def merge_index(*args: Any, storage_options: StorageOptions | None = None, **kwargs: Any) -> None:
    """Writes an `index.json` at `out` that joins the MDS datasets in the folders below it.

    `merge_index(out)` finds them itself, and takes them in numeric order.
    `merge_index(index_file_urls, out)` takes the listed ones, in the order given.

    `out` is a folder, a URL, or a pair `(local, remote)`; with `keep_local`, a pair's local folder
    gets a copy of the index. Nothing is ever deleted. `download_timeout` is accepted and ignored.
    """
    parts = args[0] if args and isinstance(args[0], list) else None
    try:
        destination, mirror = _target(*args[parts is not None :], **kwargs)
    except TypeError:
        raise InvalidError(
            "call merge_index(out, keep_local) or merge_index(index_file_urls, out, keep_local)"
        ) from None
    urls = None if parts is None else [_published(part, destination) for part in parts]
    _native.merge_index(urls, destination.primary, mirror, storage(storage_options))


def _target(
    out: Out, keep_local: bool = True, download_timeout: int = 60
) -> tuple[Destination, str | None]:
    destination = Destination.of(out)
    return destination, destination.mirror(keep_local)


def _published(part: Out, out: Destination) -> str:
    """The part's remote location if the index is written remotely, and otherwise its local one."""
    local, remote = Destination.of(part)
    if not local or not out.remote:
        return local or remote or ""
    if remote or not out.local:
        return remote or local
    relative = os.path.relpath(local, out.local)
    outside = relative.split(os.sep)[0] == os.pardir
    return local if outside else f"{out.remote.rstrip('/')}/{relative}"
