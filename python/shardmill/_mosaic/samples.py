"""The engine's columns as samples of the original's types, or as torch would collate those."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from .. import _native
from .._batches.tensors import to_numpy
from .._batches.values import decoder
from .._errors import InvalidError, add_note


def samples_of(made: _native._Samples) -> list[dict[str, Any]]:
    samples: list[dict[str, Any]] = [{} for _ in made[0]]
    for places, columns in made[1]:
        own = samples if len(places) == len(samples) else [samples[place] for place in places]
        for column in columns:
            name = column[0]
            for sample, value in zip(own, _values(column), strict=True):
                sample[name] = value
    return samples


def collated(made: _native._Samples) -> Any:
    """What `default_collate` makes of the samples, without making them where they share columns."""
    if len(made[1]) != 1:
        return default_collate(samples_of(made))
    batch = {}
    for column in made[1][0][1]:
        name, tensors, encoding, cells = column
        if isinstance(tensors, _native.Tensor):
            batch[name] = torch.from_numpy(np.asarray(tensors))
        else:
            batch[name] = (
                cells if encoding in ("str", "bytes") else default_collate(_values(column))
            )
    return batch


def _values(column: _native._Column) -> list[Any]:
    name, tensors, encoding, cells = column
    if tensors is not None:
        values = to_numpy(tensors)
        return list(values.tolist() if encoding == "int" else values)
    try:
        return list(map(decode, cells) if (decode := _decoder(encoding)) else cells)
    except InvalidError as error:
        add_note(error, f"in column {name!r}")
        raise


@cache
def _decoder(encoding: str) -> Callable[[Any], Any] | None:
    """A dataset with pickles opens only with `allow_unsafe_types`."""
    return decoder(encoding, unpickle=True)
