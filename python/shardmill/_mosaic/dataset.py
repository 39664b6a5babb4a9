"""mosaicml-streaming's `StreamingDataset`, on shardmill's loader."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset

from .. import _native
from .._errors import InvalidError, MissingRowError, warn
from .._options import whole_number
from .epochs import Epochs
from .numbers import count, size
from .samples import samples_of
from .sampling import Sampling
from .sources import Sources
from .stream import Stream, check_weights, derive_weights

_CHOICES = {
    "sampling_method": ("balanced", "fixed"),
    "batching_method": ("random", "stratified", "per_stream", "device_per_stream"),
    "stream_name": ("stream",),
}
_FIXED = ("batching_method", "sampling_granularity", "sampling_method", "replication")


class StreamingDataset(IterableDataset[Any]):
    """Samples of MDS datasets for this rank and worker, one epoch for each loop.

    It takes the arguments of mosaicml-streaming's class. These have no effect: `download_retry`,
    `download_timeout`, `keep_zip`, `predownload`, `partition_algo`, `num_canonical_nodes`,
    `shuffle_algo` and `shuffle_block_size`.
    """

    def __init__(
        self,
        *,
        streams: Sequence[Stream] | None = None,
        remote: str | None = None,
        local: str | None = None,
        split: str | None = None,
        download_retry: int = 2,
        download_timeout: float = 60.0,
        validate_hash: str | None = None,
        keep_zip: bool = False,
        epoch_size: int | str | None = None,
        predownload: int | None = None,
        cache_limit: int | str | None = None,
        sampling_method: str = "balanced",
        sampling_granularity: int = 1,
        partition_algo: str = "relaxed",
        num_canonical_nodes: int | None = None,
        batch_size: int | None = None,
        shuffle: bool = False,
        shuffle_algo: str = "py1e",
        shuffle_seed: int = 9176,
        shuffle_block_size: int | None = None,
        batching_method: str = "random",
        allow_unsafe_types: bool = False,
        replication: int | None = None,
        stream_name: str = "stream",
        stream_config: dict[str, Any] | None = None,
    ) -> None:
        if bool(streams) == bool(remote or local):
            raise InvalidError("pass either streams, or remote or local, the place of one dataset")
        for name, value in zip(
            _CHOICES, (sampling_method, batching_method, stream_name), strict=True
        ):
            if value not in _CHOICES[name]:
                raise InvalidError(f"{name} is {value!r}; use one of {list(_CHOICES[name])}")
        self.sampling_method, self.batching_method = sampling_method, batching_method
        self.sampling_granularity = whole_number("sampling_granularity", sampling_granularity)
        self.shuffle, self.shuffle_seed = shuffle, whole_number("shuffle_seed", shuffle_seed, 0)
        self.shuffle_algo, self.shuffle_block_size = shuffle_algo, shuffle_block_size
        self.partition_algo, self.num_canonical_nodes = partition_algo, num_canonical_nodes
        self.batch_size, self.predownload = batch_size, predownload
        self.allow_unsafe_types, self.replication = allow_unsafe_types, replication
        self.cache_limit = None
        if cache_limit:
            self.cache_limit = whole_number("cache_limit", int(size("cache_limit", cache_limit)))
        wanted = whole_number("epoch_size", int(count("epoch_size", epoch_size or 0)), 0)
        copies = 1 if replication is None else whole_number("replication", replication)

        shared: dict[str, Any] = {"split": split or "", "validate_hash": validate_hash}
        shared |= {"download_retry": download_retry, "download_timeout": download_timeout}
        shared |= {"keep_zip": keep_zip}
        own = {**(stream_config or {}), "remote": remote, "local": local, **shared}
        self.streams = streams or [Stream(**own)]
        for stream in self.streams:
            if not isinstance(stream, Stream):
                raise InvalidError(
                    "these streams are not shardmill's; import Stream from shardmill"
                )
            stream._default_to(**shared)
        check_weights(self.streams, wanted)
        sources = Sources(self.streams, self.cache_limit, allow_unsafe_types)

        sizes = [sum(shards) for shards in sources.shards]
        self.num_streams, self.num_samples = len(sizes), sum(sizes)
        self.samples_per_stream = np.array(sizes, np.int64)
        self.sample_offset_per_stream = self.samples_per_stream.cumsum() - self.samples_per_stream
        self.samples_per_shard = np.concatenate(sources.shards, dtype=np.int64)
        self.num_shards = len(self.samples_per_shard)
        self.epoch_size = derive_weights(self.streams, sizes, wanted, self.shuffle_seed)
        sampling = Sampling(
            sources.shards,
            [stream.choose for stream in self.streams],
            [stream.proportion for stream in self.streams],
            bool(shuffle),
            sampling_method == "fixed",
            self.sampling_granularity,
            batching_method,
        )
        # Subclasses have attributes of their own, which these names must not meet.
        self._shardmill_epochs = Epochs(sources, sampling, self.shuffle_seed, copies)
        self._shardmill_ready: dict[int, dict[str, Any]] = {}
        # Refuses a replication that does not divide the ranks.
        _ = self.length

    @property
    def size(self) -> int:
        """The samples of all streams, whatever their weights."""
        return self.num_samples

    @property
    def length(self) -> int:
        share = -(-self.epoch_size // self._shardmill_epochs.ranks.world_size)
        return int(vars(self).get("length", share))

    @length.setter
    def length(self, length: int) -> None:
        vars(self)["length"] = length

    @property
    def next_epoch(self) -> int:
        return self._shardmill_epochs.loops.next.epoch

    @next_epoch.setter
    def next_epoch(self, epoch: int) -> None:
        self._shardmill_epochs.choose(whole_number("next_epoch", epoch, 0))

    def __setattr__(self, name: str, value: Any) -> None:
        """The original reads its attributes anew for each epoch."""
        epochs: Epochs | None = vars(self).get("_shardmill_epochs")
        if epochs and name == "shuffle":
            epochs.sampling = replace(epochs.sampling, shuffle=bool(value))
        elif epochs and name == "shuffle_seed":
            epochs.loops.go_on_at(epochs.loops.next._replace(seed=whole_number(name, value, 0)))
        elif epochs and name in _FIXED and value != getattr(self, name):
            warn(f"{name} is read only when the dataset is made; pass it to StreamingDataset")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        """This rank's samples in an epoch."""
        return self.length

    def get_item(self, sample_id: int, retry: int = 7) -> Any:
        """A sample by its number among those of all streams."""
        if (sample := self._shardmill_ready.pop(sample_id, None)) is not None:
            return sample
        if not 0 <= sample_id < self.num_samples:
            raise MissingRowError(f"there is no sample {sample_id} among {self.num_samples:,}")
        streams = self._shardmill_epochs.sources.for_reading()
        return samples_of(streams.sample(operator.index(sample_id)))[0]

    def __getitem__(self, at: Any) -> Any:
        """A sample, or a list of them for a slice, a list or an array of numbers."""
        if isinstance(at, int | np.integer):
            return self.get_item(int(at) + self.size if at < 0 and -self.size <= at else int(at))
        if isinstance(at, slice):
            return [self.get_item(number) for number in range(self.size)[at]]
        if isinstance(at, list | np.ndarray):
            return [self[each] for each in at]
        raise InvalidError(f"{at!r} is not a sample's number; pass an int, a slice or a list")

    def __iter__(self) -> Iterator[Any]:
        return each_sample(self, self._shardmill_epochs.batches(self.batch_size))

    def state_dict(self, num_samples: int, from_beginning: bool) -> dict[str, Any]:
        """A checkpoint after so many samples of all ranks: in this epoch, or else in this loop."""
        return self._shardmill_epochs.saved(num_samples, from_beginning)

    def load_state_dict(self, obj: dict[str, Any]) -> None:
        """Makes the next loop go on from a checkpoint, on any number of ranks and workers."""
        self._shardmill_epochs.load(obj, self.batch_size)
        self.shuffle_seed = obj["shuffle_seed"]


def is_own(dataset: StreamingDataset, *methods: str) -> bool:
    """Whether none of them is overridden."""
    bound = (getattr(getattr(dataset, name), "__func__", None) for name in methods)
    return all(
        it is getattr(StreamingDataset, name) for it, name in zip(bound, methods, strict=True)
    )


def each_sample(dataset: StreamingDataset, batches: Iterator[_native._Samples]) -> Iterator[Any]:
    """An override asks for each sample by its number, and finds it ready."""
    is_plain, ready = is_own(dataset, "__getitem__", "get_item"), dataset._shardmill_ready
    for made in batches:
        if is_plain:
            yield from samples_of(made)
            continue
        for number, ready[number] in zip(made[0], samples_of(made), strict=True):
            sample = dataset.__getitem__(number)
            ready.pop(number, None)
            yield sample
