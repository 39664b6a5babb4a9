"""The process in which one trial runs. It imports nothing heavy, so its memory is the tool's."""

import os
import pickle
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, TypeVar

T = TypeVar("T")


@dataclass
class Reading:
    """What one worker measured. The clock is monotonic and shared by all processes."""

    start: float = 0.0
    end: float = 0.0
    peak_mib: float = 0.0
    disk_bytes: int = 0
    figures: dict[str, float] = field(default_factory=dict)
    evidence: dict[str, Any] = field(default_factory=dict)


class Worker:
    """A trial's view of the harness: where to write, its share of the input, and the clock."""

    def __init__(self, rank: int, count: int, out: Path, channel: IO[bytes]) -> None:
        self.rank = rank
        self.count = count
        self.out = out
        self.reading = Reading()
        self._channel = channel

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """A consecutive run, so that the workers' outputs in rank order keep the input's order."""
        size = len(items)
        return items[size * self.rank // self.count : size * (self.rank + 1) // self.count]

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Wait until every worker has finished its imports, then time the body."""
        # A late import must not count as scratch disk by writing its bytecode.
        sys.dont_write_bytecode = True
        reading = self.reading
        if not reading.start:
            self.send("ready")
            pickle.load(sys.stdin.buffer)
        written = _counter("io", "write_bytes")
        reading.start = time.monotonic()
        yield
        reading.end = time.monotonic()
        # Unlike ru_maxrss, VmHWM does not carry the parent's peak across exec.
        reading.peak_mib = _counter("status", "VmHWM") / 1024
        reading.disk_bytes = _counter("io", "write_bytes") - written

    def send(self, message: object) -> None:
        pickle.dump(message, self._channel)
        self._channel.flush()


def repeatedly(worker: Worker, *, trial: Callable[[Worker], None], times: int) -> None:
    """Adds up the timed parts. Each round starts with no output and an empty cache."""
    seconds = 0.0
    for _ in range(times):
        for folder in (worker.out, *Path(os.environ["XDG_CACHE_HOME"]).glob("shardmill*")):
            shutil.rmtree(folder, ignore_errors=True)
        trial(worker)
        seconds += worker.reading.end - worker.reading.start
    worker.reading.end = worker.reading.start + seconds


def serve() -> None:
    # Tools print as they like, so the replies get a descriptor of their own.
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    rank, count, out, trial = pickle.load(sys.stdin.buffer)
    worker = Worker(rank, count, out, channel)
    trial(worker)
    worker.send(worker.reading)


def _counter(file: str, name: str) -> int:
    lines = Path("/proc/self", file).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))
