"""A loader as torch's `IterableDataset`, which knows its place among a `DataLoader`'s workers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .loader import Loader
from .mix_loader import MixLoader

try:
    from torch.utils.data import IterableDataset, get_worker_info
except ImportError as error:
    raise ImportError(
        'tensors need torch; run `pip install torch`, or pass batch_format="numpy"'
    ) from error


class _Batches(IterableDataset[Any]):
    """A loader without `dataset`, for code that follows that attribute to its end."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def __iter__(self) -> Iterator[Any]:
        return iter(self._loader)

    def __len__(self) -> int:
        return len(self._loader)

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)


class TorchLoader(Loader, IterableDataset[Any]):
    """A loader that `DataLoader(loader, batch_size=None)` divides among its workers."""

    # To resume, `Trainer` makes a DataLoader of these attributes, and skips batches of that.
    batch_size = prefetch_factor = None
    drop_last = False

    @property
    def dataset(self) -> _Batches:
        return _Batches(self)

    def _worker(self) -> Any:
        return get_worker_info()


class TorchMixLoader(MixLoader, TorchLoader):
    """The same for a mix."""
