"""numpy arrays and torch tensors on the memory of the engine's tensors."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from .. import _native


def to_numpy(tensors: _native._Tensors) -> Any:
    """One array for the whole column, or else a list with an array or None for each row."""
    if isinstance(tensors, _native.Tensor):
        array, mask = np.asarray(tensors), tensors.mask
        return array if mask is None else np.ma.MaskedArray(array, np.asarray(mask))
    if isinstance(tensors, tuple):
        numbers, offsets, null_rows = to_numpy(tensors[0]), tensors[1], tensors[2]
        rows = [numbers[start:end] for start, end in pairwise(offsets)]
        for row in null_rows:
            rows[row] = None
        return rows
    return [None if row is None else to_numpy(row) for row in tensors]


def to_torch(arrays: Any) -> Any:
    """What `to_numpy` gave, as tensors. torch has no masks, so a masked array becomes a list."""
    import torch

    if type(arrays) is np.ndarray:
        return torch.from_numpy(arrays)
    if isinstance(arrays, list):
        return [None if row is None else to_torch(row) for row in arrays]
    return arrays.tolist()


def copied(arrays: Any) -> Any:
    """What `to_numpy` gave, in memory that can be written to without changing the batch."""
    if isinstance(arrays, list):
        return [None if row is None else row.copy() for row in arrays]
    return arrays if arrays.flags.writeable else arrays.copy()
