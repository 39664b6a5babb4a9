"""A `StreamingDataset`'s checkpoint: the original's keys, and ours under `shardmill`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._errors import InvalidError
from .._options import whole_number

VERSION = 1


class Checkpoint(NamedTuple):
    epoch: int
    sample: int
    """Given in this epoch, by all ranks together."""
    seed: int
    spread: tuple[int, ...] = ()
    """The lanes and the window, once a loop has chosen them."""
    batches: tuple[int, ...] = ()
    """The batch size and the ranks of the last loop."""
    origin: int = 0
    before: list[int] | None = None
    """The sample from which the batches have been so, and what each stream had given by then."""

    def at(self, epoch: int, sample: int = 0) -> Checkpoint:
        return Checkpoint(epoch, sample, self.seed, self.spread)

    def after(self, sample: int) -> Checkpoint:
        """The same loop at another count."""
        return (
            self._replace(sample=sample) if sample >= self.origin else self.at(self.epoch, sample)
        )

    def saved(self, digest: str, nodes: int) -> dict[str, Any]:
        own = {"spread": list(self.spread), "batches": list(self.batches)}
        # Every key is always there, since torch.distributed.checkpoint loads only those it expects.
        rebased = {"origin": self.origin, "before": self.before or []}
        return {
            "epoch": self.epoch,
            "sample_in_epoch": self.sample,
            "num_canonical_nodes": nodes,
            "shuffle_seed": self.seed,
            "initial_physical_nodes": nodes,
            "shardmill": {"version": VERSION, "streams": digest, **own, **rebased},
        }

    @classmethod
    def parsed(cls, saved: Mapping[str, Any]) -> Checkpoint:
        try:
            own = saved.get("shardmill", {})
            if own.get("version", VERSION) > VERSION:
                raise InvalidError(
                    f"the checkpoint has format version {own['version']}, from a later shardmill; "
                    "upgrade to resume from it"
                )
            # Before its first loop the original counts the epoch as -1.
            epoch = whole_number("the checkpoint's epoch", max(saved["epoch"], 0), 0)
            sample, seed = (whole_number(it, saved[it], 0) for it in _NUMBERS)
            spread, batches = (_pair(own.get(it, ())) for it in ("spread", "batches"))
            before = [whole_number("a count", it, 0) for it in own.get("before", ())] or None
            origin = whole_number("the origin", own.get("origin", 0), 0)
        except (AttributeError, KeyError, TypeError) as error:
            raise InvalidError(
                f"this is not a StreamingDataset's checkpoint ({error!r}); pass what state_dict() "
                "returned"
            ) from None
        return cls(epoch, sample, seed, spread, batches, origin, before).after(sample)


_NUMBERS = ("sample_in_epoch", "shuffle_seed")


def _pair(numbers: Any) -> tuple[int, ...]:
    if len(numbers) not in (0, 2):
        raise TypeError(f"{numbers!r} is no pair")
    return tuple(whole_number("a number in the checkpoint", it) for it in numbers)
