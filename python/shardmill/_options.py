"""Arguments on their way to the engine, which checks them for Python and the command alike."""

from __future__ import annotations

import json
import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any

from ._errors import InvalidError

Path = str | os.PathLike[str]
Paths = Path | Iterable[Path]
Size = int | str
StorageOptions = Mapping[str, str | int | bool]


def encoded(**options: Any) -> str:
    """The JSON of one of the engine's option structs."""
    try:
        return json.dumps(options, default=operator.index)
    except TypeError as error:
        raise InvalidError(f"an option has the wrong type: {error}") from None


def path_list(paths: Paths) -> list[str]:
    if isinstance(paths, str | bytes | os.PathLike):
        return [os.fsdecode(paths)]
    return [os.fsdecode(path) for path in paths]


def name_list(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def storage(options: StorageOptions | None) -> dict[str, str]:
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in (options or {}).items()
    }
