"""`Stream`: one MDS dataset of a `StreamingDataset`, and how many samples it gives in an epoch."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any

from .._errors import InvalidError

_WEIGHTS = ("proportion", "repeat", "choose")
# The original's methods that subclasses override to fetch in a way of their own.
_HOOKS = ("_download_file", "_decompress_shard_part", "get_shards", "prepare_shard")


class Stream:
    """Takes the arguments of mosaicml-streaming's class, and at most one of the three weights.

    Args:
        remote: The dataset's URL or folder.
        local: The folder for the cache. Without `remote`, the dataset's folder.
        split: A sub-folder of the dataset.
        proportion: Its share of an epoch, relative to the other streams'.
        repeat: How many times its samples come in an epoch.
        choose: How many of its samples come in an epoch.
        validate_hash: A hash that each shard must have, and match.
        download_retry, download_timeout, keep_zip: Accepted and ignored.
    """

    # As in the original, a weight that was not given is no attribute until a dataset derives it.
    proportion: float
    repeat: float
    choose: int

    def __init__(
        self,
        *,
        remote: str | None = None,
        local: str | None = None,
        split: str | None = None,
        proportion: float | None = None,
        repeat: float | None = None,
        choose: int | None = None,
        download_retry: int | None = None,
        download_timeout: float | None = None,
        validate_hash: str | None = None,
        keep_zip: bool | None = None,
    ) -> None:
        given = zip(_WEIGHTS, (proportion, repeat, choose), strict=True)
        self._weight: dict[str, Any] = {name: it for name, it in given if it is not None}
        if len(self._weight) > 1:
            raise InvalidError("pass at most one of proportion, repeat and choose")
        for name, value in {**self._weight, "download_retry": download_retry or 0}.items():
            if not 0 <= value < math.inf:
                raise InvalidError(f"{name} is {value!r}; it must be a number, 0 or more")
        if download_timeout is not None and download_timeout <= 0:
            raise InvalidError(f"download_timeout is {download_timeout!r}; it must be above 0")
        vars(self).update(self._weight)
        self.remote, self.local, self.split = remote, local, split or ""
        self.download_retry, self.download_timeout = download_retry, download_timeout
        self.validate_hash, self.keep_zip = validate_hash, keep_zip

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _WEIGHTS:
            self._weight = {name: value}
        super().__setattr__(name, value)

    def _default_to(self, **defaults: Any) -> None:
        if hooks := [name for name in _HOOKS if hasattr(self, name)]:
            raise InvalidError(
                f"{type(self).__name__} defines {hooks[0]}, which shardmill would never call; "
                "give a plain Stream the URL of a store that shardmill reads"
            )
        if not (self.remote or self.local):
            raise InvalidError("a stream needs remote or local, the place of its dataset")
        vars(self).update({name: it for name, it in defaults.items() if not getattr(self, name)})

    @property
    def _path(self) -> str:
        root = os.path.expanduser(self.remote or self.local or "")
        return os.path.join(root, self.split) if self.split else root

    @property
    def _cache(self) -> str | None:
        """A dataset's own folder is never written to."""
        if not (self.remote and self.local):
            return None
        local, remote = (
            os.path.abspath(os.path.expanduser(it)) for it in (self.local, self.remote)
        )
        return None if local == remote else os.path.join(local, self.split)


def check_weights(streams: Sequence[Stream], epoch_size: int | None) -> None:
    kinds = {next(iter(stream._weight), None) for stream in streams}
    if "proportion" in kinds and len(kinds) > 1:
        raise InvalidError(
            "only some streams have a proportion; give it to all of them, or to none"
        )
    if epoch_size and kinds & {"repeat", "choose"}:
        raise InvalidError("repeat and choose fix the epoch's size; leave out epoch_size, or them")


def derive_weights(
    streams: Sequence[Stream], sizes: Sequence[int], epoch_size: int | None, seed: int
) -> int:
    """Sets each stream's three weights, rounded as the original does. Gives the epoch's size."""
    import numpy as np

    given = [stream._weight for stream in streams]
    if epoch_size or "proportion" in given[0]:
        total = epoch_size or sum(sizes)
        shares = np.array(
            [it.get("proportion", n) for it, n in zip(given, sizes, strict=True)], float
        )
        if not shares.sum():
            raise InvalidError("all proportions are 0; give some stream more")
        shares /= shares.sum()
        counts = (total * shares).astype(np.int64)
        counts[np.random.default_rng(seed).choice(len(given), total - counts.sum(), False)] += 1
    else:
        pairs = zip(given, sizes, strict=True)
        counts = np.array([int(it.get("choose", it.get("repeat", 1) * n)) for it, n in pairs])
        shares = counts / max(counts.sum(), 1)
    for stream, size, share, count in zip(streams, sizes, shares, counts.tolist(), strict=True):
        vars(stream).update(proportion=float(share), repeat=count / size, choose=count)
    return int(counts.sum())
