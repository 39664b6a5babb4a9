"""Runs a `StreamingDataset`'s loops on this rank, and saves and resumes them."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

from torch.utils.data import get_worker_info

from .. import _native
from .._errors import InvalidError, warn
from .._options import encoded, whole_number
from .._train.frameworks import Framework
from .._train.launch import Launch
from .._train.ranks import Ranks
from .checkpoint import Checkpoint
from .loops import Loops
from .sampling import Sampling
from .sources import Sources


class Epochs:
    def __init__(self, sources: Sources, sampling: Sampling, seed: int, replication: int) -> None:
        self.sources, self.sampling, self.loops = sources, sampling, Loops(seed)
        self._replication, self._launch = replication, Launch()
        # Whether a checkpoint or the user has said which epoch it is.
        self._is_placed = False
        self._worker_process = 0

    @property
    def _digest(self) -> str:
        sampling = self.sampling
        order = [sampling.shuffle, sampling.is_fixed, sampling.granularity, sampling.method]
        described = encoded(streams=self.sources.digests, choose=sampling.choose, order=order)
        return hashlib.sha256(described.encode()).hexdigest()[:16]

    def choose(self, epoch: int) -> None:
        if epoch != self.loops.next.epoch:
            self.loops.go_on_at(self.loops.next.at(epoch))
        self._is_placed = True

    @property
    def ranks(self) -> Ranks:
        """Ranks that replicate each other count as one."""
        rank, size, local = self._launch.ranks(get_worker_info())
        if size % self._replication:
            raise InvalidError(
                f"replication is {self._replication}; it must divide the number of ranks, {size}"
            )
        copies = self._replication
        return Ranks(rank // copies, size // copies, max(local // copies, 1))

    def batches(self, batch_size: int | None) -> Iterator[_native._Samples]:
        """The next epoch, which begins with its first batch."""
        if batch_size is None:
            raise InvalidError("pass batch_size to StreamingDataset, the same as the DataLoader's")
        framework = self._launch.framework(get_worker_info())
        framework.check_division(self.ranks.world_size)
        if get_worker_info():
            # A persistent worker sees the framework only as it was at the first loop.
            framework = Framework() if self._worker_process == os.getpid() else framework
            self._worker_process = os.getpid()
        return self._batches(whole_number("batch_size", batch_size), framework)

    def _batches(self, size: int, framework: Framework) -> Iterator[_native._Samples]:
        streams, ranks, worker = self.sources.for_reading(), self.ranks, get_worker_info()
        start = self.loops.begin(
            worker, lambda it: self._adapted(self._followed(it, size, framework), size, ranks)
        )
        if not (ranks.rank or (worker and worker.id)):
            self.sampling.warn_of_dropped(*start.batches)
        epoch, topology = self.sampling.epoch(start), ranks.topology(worker)
        with closing(streams.batches(epoch, start.sample - start.origin, topology)) as native:
            yield from iter(native.next, None)

    def follow(self, batch_size: int | None) -> None:
        """For a loop that begins later, when the framework is no longer among the callers."""
        start = self._followed(self.loops.next, batch_size or 0, self._launch.framework(None))
        if start != self.loops.next:
            self.loops.go_to(start)

    def _followed(self, at: Checkpoint, size: int, framework: Framework) -> Checkpoint:
        """Where a framework that has resumed takes the loop to be."""
        if framework.skips:
            return at.at(at.epoch if self._is_placed else max(at.epoch, framework.epoch or 0))
        if self._is_placed and at.sample:
            has_ended = framework.step == 0 and framework.has_trained
            return at.at(at.epoch + 1) if has_ended else at
        if framework.epoch is None:
            return at
        is_known = not self._is_placed and (framework.step is not None or not at.spread)
        sample = (framework.step or 0) * size * self.ranks.world_size
        return at.at(framework.epoch if is_known else at.epoch, sample)

    def _adapted(self, at: Checkpoint, size: int, ranks: Ranks) -> Checkpoint:
        """The start of a loop with these batches."""
        batches, method = (size, ranks.world_size), self.sampling.method
        at = at._replace(spread=at.spread or self.sources.spread(ranks.world_size))
        if at.sample and at.batches and method != "random":
            is_resized = at.batches[0] * at.batches[1] != size * ranks.world_size
            if is_resized or (method == "device_per_stream" and at.batches[0] != size):
                # The batches that were given are of another schedule, so a new one takes the rest.
                before = _native.Streams.counts(self.sampling.epoch(at), at.sample - at.origin)
                at = at._replace(origin=at.sample, before=before)
        return at._replace(batches=batches)

    def saved(self, samples: int, from_beginning: bool) -> dict[str, Any]:
        at, ranks = self.loops.present, self.ranks
        sample = whole_number("num_samples", samples, 0) + (0 if from_beginning else at.sample)
        return at.after(sample).saved(self._digest, ranks.world_size // ranks.local_size or 1)

    def load(self, saved: Mapping[str, Any], batch_size: int | None) -> None:
        at, size = Checkpoint.parsed(saved), sum(self.sampling.choose)
        if "shardmill" not in saved:
            used = self.sampling.samples(batch_size, self.ranks.world_size) if batch_size else size
            is_same_order = not self.sampling.shuffle and self.sampling.method == "random"
            is_same_order &= saved.get("num_canonical_nodes") in (1, None)
            if 0 < at.sample < used and not is_same_order:
                raise InvalidError(
                    "this checkpoint is mosaicml-streaming's, whose order differs from shardmill's "
                    "where it shuffles, batches by stream or has several nodes; resume from one at "
                    'an epoch\'s start, or set its "sample_in_epoch" to 0 to begin that epoch again'
                )
            # The original pads an epoch, and its methods may use more of it.
            at = at.after(min(at.sample, used)) if at.sample < 2 * size else at
        elif saved["shardmill"].get("streams") != self._digest:
            if at.sample:
                warn(
                    "the checkpoint is of other streams, weights or methods, so the rest of its "
                    "epoch may repeat samples and leave others out"
                )
            at = at.at(at.epoch, at.sample)
        if at.sample >= size + max([self.ranks.world_size, *at.batches[1:]]):
            raise InvalidError(
                f"the checkpoint is at sample {at.sample:,} of an epoch of {size:,}; use the "
                "streams that it was saved with, and count each sample of this epoch once"
            )
        self.loops.go_to(at)
        self._is_placed = True
