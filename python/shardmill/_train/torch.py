"""What a loader needs of torch: tensors, and a place among a `DataLoader`'s workers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .loader import Loader

try:
    import torch
    from torch.utils.data import IterableDataset, get_worker_info
except ImportError as error:
    raise ImportError(
        'tensors need torch; run `pip install torch`, or pass batch_format="numpy"'
    ) from error


class TorchLoader(Loader, IterableDataset[Any]):
    """A loader that `DataLoader(loader, batch_size=None)` divides among its workers."""

    def _worker(self) -> tuple[int, int] | None:
        info = get_worker_info()
        return (info.id, info.num_workers) if info else None

    def _wrapper(self) -> Callable[[Any], Any]:
        return _tensor if self._setup.batch_format == "torch" else super()._wrapper()


def _tensor(memory: Any) -> torch.Tensor:
    return torch.from_numpy(np.asarray(memory))
