"""Token batches in the form that a causal language model of transformers takes."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from .._errors import InvalidError

# The label that torch's cross entropy leaves out.
_NO_LOSS = -100


def causal_lm(batch: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """`input_ids`, `labels` and `position_ids` for a batch of `tokens`, as a loader's `transform`.

    Positions start again with each document in `lengths`, which keeps the documents apart. No
    label is given for a document's first token, for padding, or where `loss_mask` is 0.
    It also takes a list of rows, as the `collate_fn` of a `DataLoader`.
    """
    import numpy as np

    is_collating = isinstance(batch, Sequence)
    if isinstance(batch, Sequence):
        batch = {name: [row[name] for row in batch] for name in (batch[0] if batch else ())}
    if not isinstance(batch, Mapping):
        raise InvalidError(f"causal_lm takes a loader's batch or a list of rows, not {type(batch)}")
    if "tokens" not in batch:
        raise InvalidError(
            f'causal_lm needs the column "tokens" of tokenize(); there are {list(batch)}. Under '
            "Trainer, pass remove_unused_columns=False"
        )
    tokens = batch["tokens"]
    first = tokens[0] if len(tokens) else tokens
    if not getattr(first, "ndim", isinstance(first, list)):
        raise InvalidError("causal_lm takes several rows of tokens; put a single row in a list")
    input_ids = _padded(tokens)
    width = input_ids.shape[1]
    documents = batch["lengths"] if "lengths" in batch else [[len(row)] for row in tokens]
    labels, position_ids, positions = input_ids.copy(), np.empty_like(input_ids), np.arange(width)
    for row, lengths in enumerate(documents):
        start = 0
        for length in lengths.tolist() if hasattr(lengths, "tolist") else lengths:
            if not 0 <= length <= width - start:
                raise InvalidError('a row\'s "lengths" do not fit its tokens; use those of pack()')
            if length:
                labels[row, start] = _NO_LOSS
                position_ids[row, start : start + length] = positions[:length]
            start += length
        # The padding is one more document, without labels.
        if start < width:
            labels[row, start:], position_ids[row, start:] = _NO_LOSS, positions[: width - start]
    if "loss_mask" in batch:
        labels[_padded(batch["loss_mask"]) == 0] = _NO_LOSS
    arrays = {"input_ids": input_ids, "labels": labels, "position_ids": position_ids}
    torch = sys.modules.get("torch")
    if torch and (is_collating or isinstance(first, torch.Tensor)):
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
