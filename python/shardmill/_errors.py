"""Errors and warnings. Each error is also the builtin exception that fits."""

from __future__ import annotations

import re
import sys
import warnings
from functools import partial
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


# The engine's remedies name the command's flags. The first pattern that fits counts.
_ARGUMENTS = {
    r"--bad-rows (skip|error)": r'bad_rows="\1"',
    r"--comment": "comment=",
    r'--decimal(?: ("."))?': r"decimal=\1",
    r"--delimiter": "delimiter=",
    r"--encoding (.+?)=json": r'encodings={"\1": "json"}',
    r"--encoding": "encoding",
    r"--escape": "escape=",
    r"--escape-formulas": "escape_formulas=True",
    r"--file-column": "file_column=",
    r"--fill (.+?)=VALUE": r'fill={"\1": VALUE}',
    r"--from parquet": 'format="parquet"',
    r"--from": "format=",
    r"--infer-all": "infer_all=True",
    r"--keep-blank-rows": "keep_blank_rows=True",
    r"--max-file-size": "max_file_size=",
    r"--memory (\d+MiB)": r'memory="\1"',
    r"--memory": "memory=",
    r"--natural-order": "natural_order=True",
    r"--no-header": "header=False",
    r"--null-value": "null_values=",
    r"--nulls (keep|drop|error)": r'nulls="\1"',
    r"--overwrite": "overwrite=True",
    r"--quote none": "quote=None",
    r"--quote": "quote=",
    r"--resume": "resume=True",
    r"--schema": "schema=",
    r"--select": "columns=",
    r"--shard-size": "shard_size=",
    r"--skip-lines": "skip_lines=",
    r"--text-encoding": "text_encoding=",
    r"--threads": "threads=",
}
_QUOTED = r'"(?:[^"\\]|\\.)*"'


def in_python(message: str) -> str:
    """The engine's message, with arguments in the place of flags. Quoted data stays as it is."""
    for flag, argument in _ARGUMENTS.items():
        pattern = rf"{_QUOTED}|(?<![^ (]){flag}(?![\w-])"
        message = re.sub(pattern, partial(_replaced, argument), message)
    return message


def _replaced(argument: str, found: re.Match[str]) -> str:
    return found[0] if found[0].startswith('"') else found.expand(argument)


def without_resume(error: ExistsError, overwrite: str = "overwrite=True") -> None:
    """Mends the remedy for a writer that cannot resume, and has this way to overwrite."""
    error.args = (re.sub(r"(resume=True or )?overwrite=True", overwrite, str(error)),)


def add_note(error: BaseException, note: str) -> None:
    if note:
        error.__dict__.setdefault("__notes__", []).append(note)


def warn(message: str) -> None:
    """Warns at the line of the caller's own code."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and str(frame.f_globals.get("__package__")).split(".")[0] == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(in_python(message), ShardmillWarning, stacklevel=level)
