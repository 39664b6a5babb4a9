"""The streams' datasets, opened in the engine."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from .. import _native
from .._errors import InvalidError, NotFoundError, ShardmillError
from .._options import encoded
from .._readers.files import read_mds
from .stream import Stream

_LEAST_SHARDS_CACHED = 4
_MOST_LANES = 1024
_RANKS_A_MACHINE = 8


class NoDatasetError(NotFoundError, RuntimeError):
    """The original raises the one builtin for a remote dataset, and the other for a local one."""


class NoSamplesError(ShardmillError, RuntimeError):
    """A stream is empty."""


class Sources:
    def __init__(self, streams: Sequence[Stream], cache_limit: int | None, unpickle: bool) -> None:
        try:
            self._datasets = [read_mds(stream._path) for stream in streams]
        except NotFoundError as error:
            raise NoDatasetError(str(error)) from None
        self._options = encoded(
            cache_dir=next((stream._cache for stream in streams if stream._cache), None),
            cache_limit=cache_limit,
            validates=[bool(stream.validate_hash) for stream in streams],
        )
        self._opened: _native.Streams | None = None
        facts = json.loads(self.native.facts())
        self.shards: list[list[int]] = [own["shards"] for own in facts]
        self.digests: list[str] = [own["digest"] for own in facts]
        self._most_cached: list[int] = [own["most_cached"] for own in facts]
        self._cache_limit, self._lacks_hash = cache_limit, ""
        for stream, own in zip(streams, facts, strict=True):
            self._check(stream, own, unpickle)
        if cache_limit and cache_limit < (least := _LEAST_SHARDS_CACHED * max(self._most_cached)):
            raise InvalidError(
                f"a cache_limit of {cache_limit} bytes is below {_LEAST_SHARDS_CACHED} shards; "
                f"pass {least} or more"
            )

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_opened": None}

    def _check(self, stream: Stream, facts: dict[str, Any], unpickle: bool) -> None:
        if not facts["shards"]:
            raise NoSamplesError(f"{stream._path} has no samples; leave that stream out")
        if facts["pickled"] and not unpickle:
            raise InvalidError(
                f"{stream._path}, column {facts['pickled'][0]!r}: loading pkl runs code that the "
                "dataset's author chose; pass allow_unsafe_types=True if you trust it"
            )
        # The original checks only what it downloads or expands, and not before it reads.
        is_checked = stream.validate_hash and (stream.remote or facts["most_cached"])
        if is_checked and stream.validate_hash not in facts["hashes"]:
            self._lacks_hash = (
                f"{stream._path} has no {stream.validate_hash!r} hashes; pass as validate_hash one "
                f"of {facts['hashes']}, or None"
            )

    @property
    def native(self) -> _native.Streams:
        if self._opened is None:
            self._opened = _native.Streams([it._native for it in self._datasets], self._options)
        return self._opened

    def for_reading(self) -> _native.Streams:
        if self._lacks_hash:
            raise InvalidError(self._lacks_hash)
        return self.native

    def spread(self, ranks: int) -> tuple[int, int]:
        """The lanes of the order, and the shards in a lane's window: as many as the cache can hold.

        A machine has the present and the coming window of each of its lanes, in each stream.
        All ranks must choose alike, so none goes by the size of its own machine.
        """
        machines = -(-ranks // _RANKS_A_MACHINE)
        lanes, window = min(max(16, 2 << (machines - 1).bit_length()), _MOST_LANES), 4

        def needed() -> int:
            return (2 * window * -(-lanes // machines) + 1) * sum(self._most_cached)

        while (
            self._cache_limit and needed() > self._cache_limit and (window > 1 or lanes > machines)
        ):
            lanes, window = (lanes, window // 2) if window > 1 else (lanes // 2, 1)
        return lanes, window
