"""Tells a loader, and its later `DataLoader` workers, that the workers have finished an epoch."""

from __future__ import annotations

from typing import Any

from .shared import Shared


class WorkerLoops:
    def __init__(self) -> None:
        self._shared, self._choice = Shared({}), Shared({})
        self._generation = 0

    def forget(self) -> None:
        """The loader itself has been moved, so what its workers did before no longer counts."""
        self._generation += 1

    @property
    def next_start(self) -> str | None:
        """The checkpoint after the last epoch that all workers have finished."""
        return self._own(self._shared.get()).get("next")

    @property
    def is_unfinished(self) -> bool:
        record = self._own(self._shared.get())
        return len(record.get("finished", ())) < int(record.get("workers", 0))

    def first_under(self, choice: int, epoch: int) -> int:
        """The framework's epoch in which this call of `set_epoch` was first seen, by any worker."""
        seen = {"choice": choice, "epoch": epoch}
        self._choice.update(lambda it: it if it.get("choice") == choice else seen)
        return int(self._choice.get()["epoch"])

    def note(self, worker: Any, following: str | None = None) -> None:
        """A worker has begun its share of a loop, or has finished it and knows what follows."""

        def noted(record: dict[str, Any]) -> dict[str, Any]:
            if record.get("generation", 0) > self._generation:
                return record
            # A loop's workers have consecutive seeds.
            loop = {"seed": worker.seed - worker.id, "workers": worker.num_workers}
            own = {"generation": self._generation, "finished": [], **self._own(record)}
            if not loop.items() <= own.items() or len(own["finished"]) == worker.num_workers:
                own.update(loop, finished=[])
            own["finished"] = [it for it in own["finished"] if it != worker.id]
            own["finished"] += [worker.id] if following else []
            return {**own, "next": following} if len(own["finished"]) == worker.num_workers else own

        self._shared.update(noted)

    def _own(self, record: dict[str, Any]) -> dict[str, Any]:
        return record if record.get("generation") == self._generation else {}
