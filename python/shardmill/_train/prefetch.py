"""Runs a loader's transform ahead of the trainer, and warns if the trainer waits for data."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterator
from queue import SimpleQueue
from threading import Lock, Thread, current_thread
from time import monotonic
from typing import Any, TypeVar

from .._errors import warn
from .._native import mark_idle

S = TypeVar("S")
T = TypeVar("T")

_CALLS_AHEAD = 2
_NOTABLE_SECONDS = 30
_NOTABLE_SHARE = 0.2


def in_background(
    fetch: Callable[[], S | None], finish: Callable[[S], T], stop: Callable[[], None], threads: int
) -> Generator[T]:
    """What `finish` makes of each thing that `fetch` returns before None, in order.

    The threads are daemons, unlike an executor's, so the exit does not wait for a stalled store.
    """
    turns: SimpleQueue[bool] = SimpleQueue()
    results: SimpleQueue[SimpleQueue[tuple[Any, BaseException | None]]] = SimpleQueue()
    fetching = Lock()

    def work() -> None:
        while turns.get():
            result: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
            try:
                with fetching:
                    results.put(result)
                    fetched = fetch()
                result.put((None if fetched is None else finish(fetched), None))
            except BaseException as error:
                result.put((None, error))
            mark_idle()

    started = []
    try:
        for _ in range(threads):
            thread = Thread(target=work, name="shardmill-transform", daemon=True)
            try:
                thread.start()
            except RuntimeError as error:
                if "shutdown" not in str(error):
                    raise
                # Python 3.12 starts no thread once the main thread has ended.
                yield from map(finish, iter(fetch, None))
                return
            started.append(thread)
        for _ in range(threads + _CALLS_AHEAD):
            turns.put(True)
        while True:
            item, failure = results.get().get()
            if failure:
                raise failure
            if item is None:
                return
            turns.put(True)
            yield item
    finally:
        stop()
        for _ in started:
            turns.put(False)
        if not sys.is_finalizing() and current_thread() not in started:
            for thread in started:
                thread.join()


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
