"""Prints a write's progress on standard error. The engine decides what to say, and when."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Literal, TextIO

# A stream that is broken, closed or only partly a file must not fail a write.
_UNUSABLE = (OSError, ValueError, AttributeError)


@contextmanager
def meter() -> Iterator[Display | None]:
    """Gives the display for one write, and removes its bar afterwards."""
    if sys.stderr is None:
        yield None
        return
    display = Display(sys.stderr)
    try:
        yield display
    finally:
        display.clear()


class Display:
    """A stream and a clock, as `crates/python/src/progress.rs` calls them."""

    def __init__(self, stream: TextIO) -> None:
        self.style = _style(stream)
        self._stream = stream
        self._start = monotonic()
        self._bar_width = 0

    def elapsed(self) -> float:
        return monotonic() - self._start

    def show(self, text: str) -> None:
        if self.style == "log":
            self._print(f"{text}\n")
        else:
            self._print(f"\r{text:<{self._bar_width}}")
            self._bar_width = len(text)

    def clear(self) -> None:
        if self._bar_width:
            self._print(f"\r{' ' * self._bar_width}\r")

    def _print(self, text: str) -> None:
        with suppress(*_UNUSABLE):
            self._stream.write(text)
            self._stream.flush()


def _style(stream: TextIO) -> Literal["log", "terminal", "notebook"]:
    # Databricks and Colab subclass ipykernel's stream.
    if any(base.__module__.split(".")[0] == "ipykernel" for base in type(stream).__mro__):
        return "notebook"
    with suppress(*_UNUSABLE):
        if stream.isatty():
            return "terminal"
    return "log"
