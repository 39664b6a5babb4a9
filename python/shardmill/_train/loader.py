"""Batches for training. The engine orders and assembles them; this tracks the checkpoint."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from .. import _native
from .._errors import InvalidError, warn
from .._options import encoded, whole_number
from .frameworks import Framework
from .launch import Launch
from .ranks import Ranks
from .worker_loops import WorkerLoops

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
    transform_threads: int = 1


class Loader:
    """An iterable of batches that can be saved and resumed. `Dataset.loader` makes one."""

    # Pickles of the first release lack these.
    _is_spent = False
    # How often `set_epoch` has been called.
    _choices = 0
    # The process that has last read the workers' record, and the one in which a checkpoint or a
    # framework has placed the loader.
    _seen_in = _placed_in = 0

    def __init__(self, setup: _Setup) -> None:
        from .prefetch import Waits

        self._setup = setup
        self._opened: _native.Loader | _native.MixLoader | None = None
        self._waits, self._loops, self._launch = Waits(), WorkerLoops(), Launch()
        self._moves = 0
        self._begun_in_worker = False
        self._seek(self._native.state(None, self._topology()))

    def __getstate__(self) -> dict[str, Any]:
        self._catch_up()
        return {**self.__dict__, "_opened": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update({"_loops": WorkerLoops(), "_launch": Launch(), **state})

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
        return f"Loader(epoch {json.loads(self._now)['epoch']} of {self._setup.dataset!r})"

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        """The epoch from its start, or from a checkpoint in it. Its last batch ends it."""
        framework, is_persistent = self._framework(), self._begun_in_worker
        self._take_over()
        if is_persistent or self._is_spent:
            self._next_epoch()
        has_length = self._native.length(self._topology()) is not None
        if framework.skips and self._has_begun():
            self._seek(self._start_of(self._epoch_number))
        if not is_persistent:
            self._follow(framework, has_length)
        self._seek(self._start)
        # Persistent workers never hear of `set_epoch`, and when a loop is left early some may have
        # finished and others not. Counting iterations keeps them in the same epoch.
        self._begun_in_worker = self._worker() is not None
        if self._begun_in_worker:
            return self._epoch_in_worker(self._start)
        # Lightning reads ahead to find the end of a loop without a length.
        lags = framework.reads_ahead or (framework.step is not None and not has_length)
        return self._epoch(self._start, self._moves, lags)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was handed out, as plain JSON values."""
        self._catch_up()
        if not self._worker() and self._loops.is_unfinished:
            warn(
                "this checkpoint is at the start of the epoch, since DataLoader workers run copies "
                "of the loader; save the state_dict() of torchdata's StatefulDataLoader instead"
            )
        return dict(json.loads(self._now))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration go on from `state`, which any rank may have saved."""
        if not isinstance(state, Mapping):
            raise InvalidError("this is not a loader's checkpoint; pass what state_dict() returned")
        saved = encoded(**{str(key): value for key, value in state.items()})
        checked = self._native.state(saved, self._topology())
        self._take_over()
        self._seek(checked)
        self._placed_in = os.getpid()

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next iteration's epoch. A checkpoint within that epoch stays in force."""
        epoch, framework = whole_number("the epoch", epoch, 0), self._framework()
        self._take_over()
        if self._is_spent:
            self._next_epoch()
        if framework.counts_loops and epoch < self._epoch_number:
            return
        self._go_to(epoch)
        self._begun_in_worker, self._choices = False, self._choices + 1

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

    @property
    def _epoch_number(self) -> int:
        return int(json.loads(self._start)["epoch"])

    def _seek(self, state: str) -> None:
        self._start = self._now = state
        self._begun_in_worker = self._is_spent = False
        self._moves += 1

    def _start_of(self, epoch: int) -> str:
        state = json.loads(self._start)
        state.pop("worker", None)
        return encoded(**{**state, "epoch": epoch, "rows": 0})

    def _go_to(self, epoch: int) -> None:
        if epoch != self._epoch_number:
            self._seek(self._start_of(epoch))

    def _next_epoch(self) -> None:
        self._seek(self._start_of(self._epoch_number + 1))

    def _has_begun(self) -> bool:
        return bool(json.loads(self._now)["rows"])

    def _catch_up(self) -> None:
        """Moves past the epochs that workers have finished. A worker does so once, as it starts."""
        if self._worker() and self._seen_in == os.getpid():
            return
        self._seen_in = os.getpid()
        if (start := self._loops.next_start) and start != self._start:
            self._seek(start)

    def _take_over(self) -> None:
        """Comes before the loader moves by itself."""
        self._catch_up()
        if not self._worker():
            self._loops.forget()

    def _framework(self) -> Framework:
        """The one that is calling, unless it would give the loop wrong rows."""
        framework = self._launch.framework(self._worker())
        framework.check_loader(
            json.loads(self._setup.options)["batch_size"], self._ranks().world_size
        )
        return framework

    def _follow(self, framework: Framework, has_length: bool) -> None:
        """Goes to where a framework takes the loop to be."""
        epoch, step = framework.epoch, framework.step
        if epoch is None:
            return
        is_placed, self._placed_in = self._placed_in == os.getpid(), os.getpid()
        has_counts = "world_size" not in json.loads(self._start)
        if step and self._worker() and not (has_counts or (is_placed and has_length)):
            raise InvalidError(
                "this dataset's row counts are unknown, so Lightning cannot resume these workers "
                "within an epoch; pass the loader itself to fit(), or end the plan with indexed()"
            )
        # The user's `set_epoch` holds for one of the framework's epochs.
        is_chosen = self._choices > 0 and self._loops.first_under(self._choices, epoch) == epoch
        if is_placed and step is not None:
            # The loader's own count is right even where Lightning has counted one epoch as two.
            if step == 0 and framework.has_trained and self._has_begun() and not is_chosen:
                self._next_epoch()
            if not step or self._has_begun():
                return
        elif not is_chosen:
            self._go_to(max(epoch, self._epoch_number))
        if step and not self._has_begun():
            self._seek(self._native.at_step(self._start, step, self._topology()))

    def _ranks(self) -> Ranks:
        return self._setup.ranks or self._launch.ranks(self._worker())

    def _topology(self) -> str:
        """This process's rank and `DataLoader` worker, as the JSON that the engine takes."""
        return self._ranks().topology(self._worker())

    def _worker(self) -> Any:
        """What torch's `get_worker_info` gives."""
        return None

    def _epoch(self, start: str, moves: int, lags: bool) -> Iterator[Any]:
        """Updates the checkpoint after each batch, unless the loader has sought since `moves`."""
        before = start
        with closing(self._batches(start)) as batches:
            for batch, state, is_last in self._waits.timed(batches):
                if moves == self._moves:
                    self._now, self._is_spent = before if lags else state, is_last
                before = state
                yield batch
        if moves == self._moves:
            self._next_epoch()

    def _epoch_in_worker(self, start: str) -> Iterator[Any]:
        worker, following, is_last = self._worker(), self._start_of(self._epoch_number + 1), False
        self._loops.note(worker)
        with closing(self._batches(start)) as batches:
            for batch, self._now, is_last in batches:
                if is_last:
                    self._loops.note(worker, following)
                yield batch
        if not is_last:
            self._loops.note(worker, following)

    def _batches(self, start: str) -> Generator[tuple[Any, str, bool]]:
        from .convert import Conversion

        setup, transform = self._setup, self._setup.transform
        if setup.pin_memory and not self._worker():
            from .pinning import then_pinned

            transform = then_pinned(transform)
        as_torch = setup.batch_format == "torch"
        conversion = Conversion(as_torch, setup.unpickle, transform, setup.transform_threads)
        return conversion.batches(self._native.batches(start, self._topology()))
