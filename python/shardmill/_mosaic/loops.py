"""Which epoch each loop over a `StreamingDataset` is, for the process and its workers alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._train.shared import Shared
from .checkpoint import Checkpoint

# Loops whose other workers have yet to start. There are several only if some were left at once.
_MOST_OPEN = 8


class Loops:
    """Every loop is an epoch, whether or not it is finished."""

    def __init__(self, seed: int) -> None:
        start = Checkpoint(0, 0, seed)
        self._shared = Shared({"present": start, "next": start, "open": []})

    @property
    def present(self) -> Checkpoint:
        """Where the last loop began, or else where the next will."""
        return Checkpoint(*self._shared.get()["present"])

    @property
    def next(self) -> Checkpoint:
        return Checkpoint(*self._shared.get()["next"])

    def go_to(self, start: Checkpoint) -> None:
        self._shared.update(lambda record: {**record, "present": start, "next": start})

    def go_on_at(self, start: Checkpoint) -> None:
        """Moves the next loop. A checkpoint is still of the last one, if there has been any."""
        if self.present == self.next:
            self.go_to(start)
        else:
            self._shared.update(lambda record: {**record, "next": start})

    def begin(self, worker: Any, adapt: Callable[[Checkpoint], Checkpoint]) -> Checkpoint:
        """Where this loop starts. The first of its workers to come decides that for all."""
        # A loop's workers have consecutive seeds.
        name, own = (worker.seed - worker.id, worker.id) if worker else (None, 0)
        joined = []

        def begun(record: dict[str, Any]) -> dict[str, Any]:
            loops = [dict(loop) for loop in record["open"]]
            loop = next((it for it in loops if it["name"] == name and own in it["awaited"]), None)
            if loop is None:
                start = adapt(Checkpoint(*record["next"]))
                record = {"present": start, "next": start.at(start.epoch + 1)}
                awaited = range(worker.num_workers if worker else 1)
                loops.append(loop := {"name": name, "awaited": awaited, "start": start})
            loop["awaited"] = [other for other in loop["awaited"] if other != own]
            joined.append(Checkpoint(*loop["start"]))
            return {**record, "open": [it for it in loops if it["awaited"]][-_MOST_OPEN:]}

        self._shared.update(begun)
        return joined[0]
