"""Watch how much a tool keeps in its temporary folder."""

import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event

POLL_SECONDS = 0.02


@contextmanager
def peak_bytes(folder: Path) -> Iterator[Future[int]]:
    """Sample `folder` while the body runs. The result is ready afterwards."""
    done = Event()

    def watch() -> int:
        peak = 0
        while not done.wait(POLL_SECONDS):
            peak = max(peak, size(folder))
        return max(peak, size(folder))

    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(watch)
        finally:
            done.set()


def size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total
