"""Errors and warnings. Each error is also the builtin exception that fits."""

from __future__ import annotations

import sys
import warnings
from types import FrameType


class ShardmillError(Exception):
    """The base of every error that shardmill raises."""


class InvalidError(ShardmillError, ValueError):
    """The data or an argument is wrong."""


class UnsupportedError(ShardmillError, TypeError):
    """A dataset cannot be used in this way."""


class MissingRowError(ShardmillError, IndexError):
    """A row's number is past the end."""


class NotFoundError(ShardmillError, FileNotFoundError):
    """An input or a shard is missing."""


class ExistsError(ShardmillError, FileExistsError):
    """The output is taken."""


class DeniedError(ShardmillError, PermissionError):
    """The credentials are missing or refused."""


class StoreError(ShardmillError, OSError):
    """The store or the disk has failed."""


class InternalError(ShardmillError, RuntimeError, ValueError):
    """A bug. Decoders also fail so on some damaged files, for which callers catch ValueError."""


class ShardmillWarning(UserWarning):
    """Something was done that you may not have meant."""


def add_note(error: BaseException, note: str) -> None:
    if note:
        error.__dict__.setdefault("__notes__", []).append(note)


def warn(message: str) -> None:
    """Warns at the line of the caller's own code."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and str(frame.f_globals.get("__package__")).split(".")[0] == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ShardmillWarning, stacklevel=level)
