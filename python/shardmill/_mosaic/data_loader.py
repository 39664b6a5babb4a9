"""mosaicml-streaming's `StreamingDataLoader`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader, default_collate

from .._errors import warn
from .._train.pinning import pinned
from .dataset import StreamingDataset, each_sample, is_own
from .samples import collated


class StreamingDataLoader(DataLoader[Any]):
    """torch's `DataLoader`, which also counts the samples that it hands out, for a checkpoint."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.num_samples_yielded = 0

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        if isinstance(self.dataset, StreamingDataset):
            self.dataset._shardmill_epochs.follow(self.dataset.batch_size)
        return self._counted()

    def state_dict(self) -> dict[str, Any] | None:
        """The position after the last batch, or None if the dataset is no `StreamingDataset`."""
        if not isinstance(self.dataset, StreamingDataset):
            return None
        if self.num_workers > 1 and self.batch_size not in (None, self.dataset.batch_size):
            warn(
                "the dataset's batch_size is not the loader's, so its workers' samples come in "
                "another order and a resume repeats some; pass the same to both"
            )
        ranks = self.dataset._shardmill_epochs.ranks.world_size
        return self.dataset.state_dict(self.num_samples_yielded * ranks, False)

    def load_state_dict(self, obj: dict[str, Any]) -> None:
        if isinstance(self.dataset, StreamingDataset):
            self.dataset.load_state_dict(obj)
            self.num_samples_yielded = 0

    def _counted(self) -> Iterator[Any]:
        self.num_samples_yielded = 0
        for samples, batch in self._batches():
            self.num_samples_yielded += samples
            yield batch

    def _batches(self) -> Iterator[tuple[int, Any]]:
        """Without workers, batches come whole from the engine. Each comes with its size."""
        dataset = self.dataset
        if not (
            isinstance(dataset, StreamingDataset)
            and is_own(dataset, "__iter__")
            and (self.num_workers, self.batch_size) == (0, dataset.batch_size or 0)
        ):
            yield from ((self._get_batch_size(batch), batch) for batch in super().__iter__())
            return
        is_plain = self.collate_fn is default_collate and is_own(dataset, "__getitem__", "get_item")
        pins = self.pin_memory and torch.cuda.is_available()
        for made in dataset._shardmill_epochs.batches(dataset.batch_size):
            if len(made[0]) == self.batch_size or not self.drop_last:
                batch = (
                    collated(made)
                    if is_plain
                    else self.collate_fn([*each_sample(dataset, iter([made]))])
                )
                yield len(made[0]), pinned(batch) if pins else batch

    def _get_batch_size(self, batch: Any) -> int:
        is_sample = isinstance(self.dataset, StreamingDataset) and is_own(self.dataset, "__iter__")
        if self.batch_size is None and is_sample:
            return 1
        try:
            return self._length_of(batch)
        except (LookupError, TypeError):
            return self.batch_size or 1

    @staticmethod
    def _length_of(batch: Any) -> int:
        if isinstance(batch, Mapping):
            return len(next(iter(batch.values())))
        return len(batch if isinstance(batch, torch.Tensor) else batch[0])
