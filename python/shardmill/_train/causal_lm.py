"""Token batches in the form that a causal language model of transformers takes."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from .._errors import InvalidError

# The label that torch's cross entropy leaves out.
_NO_LOSS = -100


def causal_lm(batch: Mapping[str, Any]) -> dict[str, Any]:
    """`input_ids`, `labels` and `position_ids` for a batch of `tokens`, as a loader's `transform`.

    Positions start again with each document in `lengths`, which keeps the documents apart. No
    label is given for a document's first token, for padding, or where `loss_mask` is 0.
    """
    import numpy as np

    if "tokens" not in batch:
        raise InvalidError(
            f'causal_lm needs the column "tokens" of tokenize(); there are {list(batch)}'
        )
    tokens = batch["tokens"]
    input_ids = _padded(tokens)
    rows, width = input_ids.shape
    documents = batch["lengths"] if "lengths" in batch else [[len(row)] for row in tokens]
    # Each row's documents, then its padding as one more.
    lengths = [_array(row).tolist() for row in documents]
    padding = [width - sum(row) for row in lengths]
    if min(padding, default=0) < 0:
        raise InvalidError(
            'a row has fewer tokens than its "lengths" add up to; use those of pack()'
        )
    sizes = np.array(
        [size for row, rest in zip(lengths, padding, strict=True) for size in (*row, rest)],
        np.int64,
    )
    starts = np.cumsum(sizes) - sizes
    position_ids = np.arange(rows * width, dtype=np.int64)
    position_ids -= np.repeat(starts, sizes)
    labels = input_ids.copy()
    labels.reshape(-1)[starts[sizes > 0]] = _NO_LOSS
    for row, rest in enumerate(padding):
        labels[row, width - rest :] = _NO_LOSS
    if "loss_mask" in batch:
        labels[_padded(batch["loss_mask"]) == 0] = _NO_LOSS
    arrays = {
        "input_ids": input_ids,
        "labels": labels,
        "position_ids": position_ids.reshape(rows, width),
    }
    torch = sys.modules.get("torch")
    if torch and isinstance(tokens[0] if len(tokens) else tokens, torch.Tensor):
        return {name: torch.from_numpy(array) for name, array in arrays.items()}
    return arrays


def _array(values: Any) -> Any:
    import numpy as np

    return values.numpy() if hasattr(values, "numpy") else np.asarray(values)


def _padded(rows: Any) -> Any:
    """A new array of int64, in which zeros follow the shorter rows."""
    import numpy as np

    if getattr(rows, "ndim", 1) == 2:
        return _array(rows).astype(np.int64, order="C")
    padded = np.zeros((len(rows), max(map(len, rows), default=0)), np.int64)
    for target, row in zip(padded, rows, strict=True):
        target[: len(row)] = _array(row)
    return padded
