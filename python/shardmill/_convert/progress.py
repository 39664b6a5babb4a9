"""One line of progress for a long write, on a terminal or in a notebook."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_QUIET_FOR = 2.0
_REDRAW_EVERY = 0.25
_WIDTH = 24


@contextmanager
def meter() -> Iterator[Callable[[int, int, int | None], None] | None]:
    """Gives what to call with the rows, the work done and all the work; None if nobody watches."""
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    if not (in_notebook or (sys.stderr and sys.stderr.isatty())):
        yield None
        return
    line = _Line()
    try:
        yield line.update
    finally:
        line.draw("")


class _Line:
    def __init__(self) -> None:
        self._start = time.monotonic()
        self._next = self._start + _QUIET_FOR
        self._first: tuple[int, int] | None = None
        self._shown = 0

    def update(self, rows: int, done: int, total: int | None) -> None:
        # A resumed job starts part of the way, and that is no sign of its speed.
        first_rows, first_done = self._first = self._first or (rows, done)
        if (now := time.monotonic()) < self._next:
            return
        self._next, seconds = now + _REDRAW_EVERY, now - self._start
        text = f"{rows:,} rows  {(rows - first_rows) / seconds:,.0f} rows/s"
        if total and done > first_done:
            bar = "█" * (_WIDTH * done // total)
            left = seconds * (total - done) / (done - first_done)
            text = f"{bar:░<{_WIDTH}} {done / total:4.0%}  {text}  {left:,.0f} s left"
        self.draw(text)

    def draw(self, text: str) -> None:
        if text or self._shown:
            print(f"\r{text:<{self._shown}}", end="" if text else "\r", file=sys.stderr, flush=True)
        self._shown = len(text)
