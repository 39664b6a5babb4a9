"""Describes an epoch to the engine.

The engine computes a shuffled epoch by itself. One that is not shuffled has the original's order,
and the original draws its fractions and turns from numpy's generator. So those are drawn here.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .. import _native
from .._errors import InvalidError, warn
from .._options import encoded
from .checkpoint import Checkpoint


@dataclass(frozen=True)
class Sampling:
    shards: list[list[int]]
    """The samples in each shard of each stream."""
    choose: list[int]
    proportions: list[float]
    shuffle: bool
    is_fixed: bool
    granularity: int
    method: str

    def epoch(self, at: Checkpoint) -> _native._Epoch:
        """For the batches and the counts that `at` has."""
        batch_size, ranks = at.batches
        before = at.before or [0] * len(self.choose)
        batching: object = "random"
        turns = []
        if self.method == "stratified":
            batching = {"stratified": self._portions(batch_size * ranks)}
        elif self.method != "random":
            size = batch_size * ranks if self.method == "per_stream" else batch_size
            batching = {"turns": size}
            if short := [n for n, samples in enumerate(self.choose) if samples < size]:
                raise InvalidError(
                    f"stream {short[0]} has too few samples for a batch of {size} under "
                    f"{self.method}; give it more weight, or pass a smaller batch_size"
                )
            if not self.shuffle:
                counts = [(n - given) // size for n, given in zip(self.choose, before, strict=True)]
                streams = np.repeat(np.arange(len(counts)), counts)
                turns = np.random.default_rng(at.seed).permutation(streams).tolist()
        settings = encoded(
            epoch=at.epoch,
            seed=at.seed,
            shuffle=self.shuffle,
            spread=at.spread,
            choose=self.choose,
            is_fixed=self.is_fixed,
            granularity=self.granularity,
            batching=batching,
            batch_size=batch_size,
            ranks=ranks,
            before=before,
        )
        return settings, [] if self.shuffle else self._fractions(at), turns

    def samples(self, batch_size: int, ranks: int) -> int:
        """How many of an epoch's samples the batching method uses."""
        size = batch_size * ranks
        if self.method == "stratified":
            pairs = zip(self.choose, self._portions(size), strict=True)
            return size * min(samples // portion for samples, portion in pairs)
        turn = {"random": 1, "per_stream": size}.get(self.method, batch_size)
        used = sum(samples // turn * turn for samples in self.choose)
        return used if self.method == "random" else used // size * size

    def warn_of_dropped(self, batch_size: int, ranks: int) -> None:
        if dropped := sum(self.choose) - self.samples(batch_size, ranks):
            warn(
                f"{dropped:,} of each epoch's {sum(self.choose):,} samples fill no batch of the "
                f'method {self.method}, and are left out; batching_method="random" uses all'
            )

    def _portions(self, size: int) -> list[int]:
        """The largest remainders get the samples that are left over."""
        exact = size * np.array(self.proportions)
        portions = exact.astype(np.int64)
        portions[np.argsort(exact - portions)[::-1][: size - portions.sum()]] += 1
        if not portions.all():
            raise InvalidError(
                f"stream {portions.argmin()} gets no sample of a stratified batch of {size}; give "
                "it more weight, or pass a larger batch_size"
            )
        return list(portions.tolist())

    def _fractions(self, at: Checkpoint) -> list[list[int]]:
        fractions, seed = [], at.seed + (0 if self.is_fixed else at.epoch)
        random = np.random.default_rng(seed)
        for shards, choose in zip(self.shards, self.choose, strict=True):
            if self.method != "random":
                random = np.random.default_rng(seed)
            own: list[int] = []
            start = 0
            for samples, share in zip(shards, self._shares(shards, choose, at.seed), strict=True):
                if share == samples:
                    own += range(start, start + samples)
                elif share:
                    own += np.sort(start + random.choice(samples, share, False)).tolist()
                start += samples
            fractions.append(own)
        return fractions

    def _shares(self, shards: Sequence[int], choose: int, seed: int) -> list[int]:
        """How many samples of the fraction each shard gives, in runs of the granularity."""
        if not (fraction := choose % sum(shards)):
            return [0] * len(shards)
        runs = -(-np.array(shards) // self.granularity)
        ends = runs.cumsum()
        drawn = np.random.default_rng(seed).permutation(ends[-1])[:fraction]
        owners = ends.searchsorted(drawn, "right")
        before = (drawn - (ends - runs)[owners]) * self.granularity
        sizes = np.minimum(np.array(shards)[owners] - before, self.granularity)
        taken = np.diff(np.minimum(sizes.cumsum(), fraction), prepend=0)
        return list(np.bincount(owners, taken, len(shards)).astype(np.int64).tolist())
