"""Errors and warnings. Each error is also the builtin exception that fits."""

from __future__ import annotations

import re
import sys
import warnings
from types import FrameType


class ShardmillError(Exception):
    """The base of every error that shardmill raises."""


class InvalidError(ShardmillError, ValueError):
    """The data or an argument is wrong."""


class NotFoundError(ShardmillError, FileNotFoundError):
    """An input or a shard is missing."""


class ExistsError(ShardmillError, FileExistsError):
    """The output is taken."""


class DeniedError(ShardmillError, PermissionError):
    """The credentials are missing or refused."""


class StoreError(ShardmillError, OSError):
    """The store or the disk has failed."""


class ShardmillWarning(UserWarning):
    """Something was done that you may not have meant."""


# The engine's remedies name the command's flags.
_ARGUMENTS = {
    r"--encoding (.+?)=json": r'encodings={"\1": "json"}',
    r"--fill (.+?)=VALUE": r'fill={"\1": VALUE}',
    r"--(nulls|bad-rows) (\w+)": lambda flag: f'{flag[1].replace("-", "_")}="{flag[2]}"',
    r"--memory (\d+MiB)": r'memory="\1"',
    r"--(overwrite|resume|natural-order)": lambda flag: f"{flag[1].replace('-', '_')}=True",
    r"--(memory|threads|schema|shard-size)": lambda flag: f"{flag[1].replace('-', '_')}=",
    r"--(infer-all|keep-blank-rows)": lambda flag: f"{flag[1].replace('-', '_')}=True",
    r"--(text-encoding|skip-lines|file-column)": lambda flag: f"{flag[1].replace('-', '_')}=",
    r"--quote none": "quote=None",
    r"--(delimiter|quote|escape|comment|decimal)": r"\1=",
    r"--no-header": "header=False",
    r"--null-value": "null_values=",
    r"--escape-formulas": "escape_formulas=True",
    r"--max-file-size": "max_file_size=",
    r"--encoding": "encoding",
    r"--select": "columns=",
    r"--from": "format=",
}


def in_python(message: str) -> str:
    """The engine's message, with arguments in the place of flags."""
    for flag, argument in _ARGUMENTS.items():
        message = re.sub(rf"(?<= ){flag}(?![\w-])", argument, message)  # type: ignore[call-overload]
    return message


def add_note(error: BaseException, note: str) -> None:
    if note:
        error.__dict__.setdefault("__notes__", []).append(note)


def warn(message: str) -> None:
    """Warns at the line of the caller's own code."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(in_python(message), ShardmillWarning, stacklevel=level)
