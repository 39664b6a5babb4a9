"""Puts a batch's tensors in page-locked memory."""

from __future__ import annotations

import copy
from collections.abc import Callable, MutableMapping
from typing import Any

import torch

from .._errors import warn


def then_pinned(transform: Callable[[Any], Any] | None) -> Callable[[Any], Any] | None:
    """The transform, followed by pinning. It may be called on any thread."""
    if not torch.cuda.is_available():
        warn("pin_memory=True does nothing, since torch finds no GPU")
        return transform
    # A new thread starts on device 0, where pinning would take memory for a context of its own.
    device = torch.cuda.current_device()

    def pin(batch: Any) -> Any:
        with torch.cuda.device(device):
            return pinned(transform(batch) if transform else batch)

    return pin


def pinned(value: Any) -> Any:
    if hasattr(value, "pin_memory"):
        return value.pin_memory()
    if isinstance(value, MutableMapping):
        mapping = copy.copy(value)
        mapping.update({key: pinned(item) for key, item in value.items()})
        return mapping
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(pinned, value))
    return type(value)(map(pinned, value)) if type(value) in (list, tuple) else value
