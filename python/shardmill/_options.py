"""Arguments on their way to the engine, which checks them for Python and the command alike."""

from __future__ import annotations

import json
import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from ._errors import InvalidError

BatchFormat = Literal["numpy", "arrow", "pandas", "torch"]
Executor = Literal["local", "ray"]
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


def refuse_unknown(given: Iterable[str], known: Iterable[str]) -> None:
    """Does for `**options` what Python does for named arguments."""
    if unknown := set(given).difference(known):
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


def path_list(paths: Paths) -> list[str]:
    if isinstance(paths, str | bytes | os.PathLike):
        return [os.fsdecode(paths)]
    if hasattr(paths, "columns"):
        kind = type(paths).__name__
        raise InvalidError(f"a {kind} is not a path; to read its rows, pass it to sm.from_arrow")
    return [os.fsdecode(path) for path in paths]


def name_list(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def storage(options: StorageOptions | None) -> dict[str, str]:
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in (options or {}).items()
    }


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if not hasattr(value, "__index__") or not least <= value < 2**63:
        raise InvalidError(f"{name} is {value!r}; it must be a whole number, {least} or more")
    return operator.index(value)


def is_on_ray(executor: Executor) -> bool:
    if executor not in ("local", "ray"):
        raise InvalidError(f'{executor!r} is no executor; pass "local" or "ray"')
    return executor == "ray"


def checked_version(version: str | None) -> str | None:
    if version is not None and not (isinstance(version, str) and version):
        raise InvalidError(f'version is {version!r}; pass a text such as "v1"')
    return version


def checked_format(batch_format: BatchFormat) -> BatchFormat:
    if batch_format not in ("numpy", "arrow", "pandas", "torch"):
        raise InvalidError(
            f"{batch_format!r} is not a batch format; use numpy, arrow, pandas or torch"
        )
    return batch_format
