"""What the training framework that runs a loop does with it.

None of them tells an iterable dataset, which would then give wrong rows in silence. So the
framework's own objects are looked up among the callers, once for each loop.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from .._errors import InvalidError

_PACKAGES = ("accelerate", "lightning", "pytorch_lightning", "transformers")


class Framework(NamedTuple):
    """The defaults describe a loop that the user has written."""

    epoch: int | None = None
    """The training epoch that is starting, in Lightning or transformers."""
    step: int | None = None
    """The batches of that epoch that Lightning has trained on, and takes to be skipped."""
    has_trained: bool = False
    """Whether Lightning has trained on any batch at all."""
    reads_ahead: bool = False
    """Whether Accelerate holds one batch that the loop has not had."""
    counts_loops: bool = False
    """Whether Accelerate is starting a loop, for which it counts from 0 even after a resume."""
    divides: bool = False
    """Whether Accelerate divides what this process gives among all processes."""
    stacks: bool = False
    """Whether `Trainer` takes each item for a sample, and stacks them with its own collator."""
    skips: bool = False
    """Whether Accelerate discards the loop's first batches, counted from the epoch's start."""
    trainer_stage: str | None = None
    """`train` or `eval`, under `Trainer`."""

    def check_loader(self, batch_size: int, ranks: int) -> None:
        """Refuses a use of a loader that would give wrong rows."""
        stage = self.trainer_stage
        if stage and ((self.divides and ranks > 1) or (self.stacks and batch_size > 1)):
            raise InvalidError(
                "Trainer takes a loader's batches for samples, and divides them among the ranks "
                f"again; pass the dataset itself as {stage}_dataset, or return the loader from "
                f"get_{stage}_dataloader() in a subclass of Trainer"
            )
        self.check_division(ranks)

    def check_division(self, ranks: int) -> None:
        if self.divides and ranks > 1:
            remedy = (
                f"return the DataLoader from get_{stage}_dataloader() in a subclass of Trainer"
                if (stage := self.trainer_stage)
                else "leave it out of prepare(), and move each batch to accelerator.device"
            )
            raise InvalidError(
                "Accelerate divides this DataLoader among the ranks, but shardmill gives each rank "
                f"its own rows already, so many would be lost; {remedy}"
            )


class _Call(NamedTuple):
    module: str
    function: str
    owner: Any

    @property
    def kind(self) -> str:
        return type(self.owner).__name__


def calling_framework() -> Framework:
    calls = list(_calls())
    return Framework(**_accelerate(calls), **(_lightning(calls) or _trainer(calls)))


def _calls() -> Iterator[_Call]:
    """The frameworks' own, from the nearest. A forked worker has its parent's too."""
    frame: FrameType | None = sys._getframe()
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if module.partition(".")[0] in _PACKAGES:
            yield _Call(module, frame.f_code.co_name, frame.f_locals.get("self"))
        frame = frame.f_back


def _lightning(calls: list[_Call]) -> dict[str, Any]:
    fetching = {it.function for it in calls if it.module.endswith(".fetchers")}
    loop = next((it for it in calls if it.kind in ("_FitLoop", "_EvaluationLoop")), None)
    if not (fetching and loop and loop.kind == "_FitLoop"):
        return {}
    epochs, batches = loop.owner.epoch_progress.current, loop.owner.epoch_loop.batch_progress
    epoch, step = epochs.processed, 0
    if "__iter__" not in fetching:
        # A generator around the loader starts it only when the first batch is asked for.
        step = batches.current.ready
        if step and not loop.owner.epoch_loop.restarting:
            return {}
    elif loop.owner.restarting and batches.is_last_batch:
        epoch = epochs.started
    elif loop.owner.restarting and batches.current.processed:
        epoch, step = epochs.started - 1, batches.current.processed
    return {"epoch": epoch, "step": step, "has_trained": batches.total.processed > 0}


def _trainer(calls: list[_Call]) -> dict[str, Any]:
    own = [it for it in calls if it.module == "transformers.trainer" and it.owner is not None]
    if not own:
        return {}
    trainer = own[0].owner
    collator = getattr(trainer.data_collator, "__module__", "")
    is_batched = any(_is_prepared(it) and it.owner.batch_size is not None for it in calls)
    found = {"stacks": is_batched and collator.startswith("transformers.")}
    if any(it.function in ("evaluate", "predict", "evaluation_loop") for it in own):
        return {**found, "trainer_stage": "eval"}
    return {**found, "trainer_stage": "train", "epoch": int(trainer.state.epoch or 0)}


def _is_prepared(call: _Call) -> bool:
    return call.kind in ("DataLoaderDispatcher", "DataLoaderShard")


def _is_skipper(call: _Call) -> bool:
    return _is_prepared(call) or call.kind == "SkipDataLoader"


def _accelerate(calls: list[_Call]) -> dict[str, Any]:
    prepared = [it for it in calls if _is_prepared(it) and it.function == "__iter__"]
    processes = [it.owner.num_processes for it in calls if it.kind == "IterableDatasetShard"]
    processes += [it.owner.state.num_processes for it in calls if it.kind == "DataLoaderDispatcher"]
    return {
        "skips": any(getattr(it.owner, "skip_batches", 0) for it in calls if _is_skipper(it)),
        "counts_loops": bool(prepared),
        "reads_ahead": any(not it.owner.use_stateful_dataloader for it in prepared),
        "divides": max(processes, default=1) > 1,
    }
