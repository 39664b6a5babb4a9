"""Batches for training. The engine orders and assembles them; this tracks the checkpoint."""

from __future__ import annotations

import json
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from .. import _native
from .._batches.values import decoder
from .._errors import InvalidError, add_note
from .._options import encoded, whole_number
from .ranks import Ranks, from_environment, from_process_group

Transform = Callable[[dict[str, Any]], Any]


@dataclass(frozen=True)
class _Setup:
    dataset: Any
    """A dataset or a mix."""
    options: str
    ranks: Ranks | None
    batch_format: str
    transform: Transform | None
    unpickle: bool
    pin_memory: bool = False


class Loader:
    """An iterable of batches that can be saved and resumed. `Dataset.loader` makes one."""

    def __init__(self, setup: _Setup) -> None:
        from .prefetch import Waits

        self._setup = setup
        self._opened: _native.Loader | _native.MixLoader | None = None
        self._senders_group: Ranks | None = None
        self._waits = Waits()
        self._moves = 0
        self._begun_in_worker = False
        self._seek(self._native.state(None, self._topology()))

    def __getstate__(self) -> dict[str, Any]:
        # A spawned DataLoader worker has no process group, so it gets the ranks of its parent's.
        return {**self.__dict__, "_opened": None, "_senders_group": from_process_group()}

    def __len__(self) -> int:
        """The steps of a whole epoch, which are the same on every rank."""
        steps = self._native.length(self._topology())
        if steps is None:
            raise TypeError(
                "this dataset's row counts are unknown; pass steps= to give it a length, or count "
                "them with indexed()"
            )
        return steps

    def __repr__(self) -> str:
        return f"Loader(epoch {self.state_dict()['epoch']} of {self._setup.dataset!r})"

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        """The epoch from its start, or from a checkpoint in it. Finishing it starts the next."""
        if self._begun_in_worker:
            self._next_epoch()
        self._seek(self._start)
        # Persistent workers never hear of `set_epoch`, and when a loop is left early some may have
        # finished and others not. Counting iterations keeps them in the same epoch.
        self._begun_in_worker = self._worker() is not None
        return self._epoch(self._start, self._moves)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was handed out, as plain JSON values."""
        return dict(json.loads(self._now))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration go on from `state`, which any rank may have saved."""
        if not isinstance(state, Mapping):
            raise InvalidError("this is not a loader's checkpoint; pass what state_dict() returned")
        saved = encoded(**{str(key): value for key, value in state.items()})
        self._seek(self._native.state(saved, self._topology()))

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next iteration's epoch. A checkpoint within that epoch stays in force."""
        state = json.loads(self._start)
        if whole_number("the epoch", epoch, 0) != state["epoch"]:
            state.pop("worker", None)
            self._seek(encoded(**{**state, "epoch": epoch, "rows": 0}))
        self._begun_in_worker = False

    def rows_at(self, step: int, epoch: int | None = None) -> list[Any]:
        """The numbers of this rank's rows at a step, counted from 0, as `take` takes them.

        The epoch is by default the checkpoint's. A mix gives each with the name of its source.
        """
        epoch = None if epoch is None else whole_number("the epoch", epoch, 0)
        at = epoch, whole_number("the step", step, 0)
        return list(self._native.rows_at(self._now, at, self._topology()))

    @property
    def _native(self) -> _native.Loader | _native.MixLoader:
        if self._opened is None:
            self._opened = _native.Loader(self._setup.dataset._native, self._setup.options)
        return self._opened

    def _seek(self, state: str) -> None:
        self._start = self._now = state
        self._begun_in_worker = False
        self._moves += 1

    def _next_epoch(self) -> None:
        self.set_epoch(json.loads(self._start)["epoch"] + 1)

    def _topology(self) -> str:
        """This process's rank and `DataLoader` worker, as the JSON that the engine takes."""
        # Looked up each time: a loader may be made before the process group, or on another machine.
        worker = self._worker()
        group = from_process_group() or (self._senders_group if worker else None)
        ranks = self._setup.ranks or group or from_environment()
        return encoded(**ranks._asdict(), worker=worker)

    def _worker(self) -> tuple[int, int] | None:
        return None

    def _epoch(self, start: str, moves: int) -> Iterator[Any]:
        """Updates the checkpoint after each batch, unless the loader has sought since `moves`."""
        with closing(self._batches(start)) as batches:
            # Waits are timed only in the trainer: a DataLoader's workers do nothing but wait.
            for batch, state in batches if self._worker() else self._waits.timed(batches):
                if moves == self._moves:
                    self._now = state
                yield batch
        if moves == self._moves and not self._worker():
            self._next_epoch()

    def _batches(self, start: str) -> Generator[tuple[Any, str]]:
        from .._batches.tensors import to_numpy, to_torch
        from .prefetch import in_background

        transform, as_torch = self._setup.transform, self._setup.batch_format == "torch"

        if self._setup.pin_memory and not self._worker():
            from .pinning import then_pinned

            transform = then_pinned(transform)

        def make() -> tuple[Any, str] | None:
            if (made := native.next()) is None:
                return None
            batch = {}
            for name, tensors, encoding, cells in made[0]:
                if tensors is None:
                    batch[name] = self._values(name, encoding, cells)
                else:
                    batch[name] = to_torch(to_numpy(tensors)) if as_torch else to_numpy(tensors)
            return transform(batch) if transform else batch, made[1]

        with closing(self._native.batches(start, self._topology())) as native:
            yield from in_background(make, native.close) if transform else iter(make, None)

    def _values(self, name: str, encoding: str | None, values: Any) -> Any:
        try:
            if hasattr(values, "schema"):
                from .._batches.formats import rows_of

                return [row[name] for row in rows_of(values, self._setup.unpickle)]
            decode = encoding and decoder(encoding, unpickle=self._setup.unpickle)
            return list(map(decode, values)) if decode else values
        except InvalidError as error:
            add_note(error, f"in column {name!r}")
            raise
