"""Runs a loader's transform ahead of the trainer, and warns if the trainer waits for data."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import TypeVar

from .._errors import warn

T = TypeVar("T")

_CALLS_AHEAD = 3
_NOTABLE_SECONDS = 30
_NOTABLE_SHARE = 0.2


def in_background(make: Callable[[], T | None], stop: Callable[[], None]) -> Iterator[T]:
    """What `make` returns until it returns None. One thread calls it, a few times ahead."""
    thread = ThreadPoolExecutor(1, "shardmill-transform")

    def schedule() -> Callable[[], T | None]:
        try:
            return thread.submit(make).result
        except RuntimeError as error:
            if "shutdown" not in str(error):
                raise
            # Executors take no work once the main thread has ended, so the consumer makes the call.
            return make

    try:
        pending = deque(schedule() for _ in range(_CALLS_AHEAD))
        while (item := pending.popleft()()) is not None:
            pending.append(schedule())
            yield item
    finally:
        stop()
        thread.shutdown(cancel_futures=True)


class Waits:
    """Adds up the time spent waiting for batches, over all epochs, and warns once."""

    def __init__(self) -> None:
        self._waited = self._trained = 0.0
        self._started = self._told = False

    def timed(self, batches: Iterator[T]) -> Iterator[T]:
        asked = monotonic()
        for batch in batches:
            given = monotonic()
            # The very first batch always has to be fetched.
            self._waited += given - asked if self._started else 0
            self._started = True
            self._warn_if_starved()
            yield batch
            asked = monotonic()
            self._trained += asked - given

    def _warn_if_starved(self) -> None:
        total = self._waited + self._trained
        if not self._told and self._waited > max(_NOTABLE_SECONDS, _NOTABLE_SHARE * total):
            self._told = True
            warn(
                f"training has waited for data for {self._waited:.0f} of {total:.0f} seconds; "
                "select fewer columns, give the cache room for this machine's share of the data, "
                "or run a slow transform in DataLoader workers"
            )
