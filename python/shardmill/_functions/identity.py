"""What tells one of the user's functions from another of the same version."""

from __future__ import annotations

import functools
import hashlib
import inspect
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType
from typing import Any

_SCALARS = (bool, int, float, str, bytes, type(None))


def name_of(function: Any) -> str:
    function = getattr(function, "func", function)
    return str(getattr(function, "__name__", type(function).__name__))


def code_digest(function: Any) -> str:
    """Of its own code, and of the plain values that it has been given or has captured."""
    return hashlib.sha256(repr(list(_parts(function))).encode()).hexdigest()


def _parts(function: Any) -> Iterator[Any]:
    if isinstance(function, functools.partial):
        yield from _plain([*function.args, *function.keywords.values()])
        yield from _parts(function.func)
    elif inspect.ismethod(function):
        yield from _parts(function.__func__)
    elif inspect.isfunction(function):
        yield from _code(function.__code__)
        yield from _plain(function.__defaults__ or ())
        for cell in function.__closure__ or ():
            # The cell of a name that is assigned only later is empty.
            with suppress(ValueError):
                yield from _plain([cell.cell_contents])
    else:
        kind = function if isinstance(function, type) else type(function)
        for member in filter(inspect.isfunction, vars(kind).values()):
            yield from _code(member.__code__)


def _code(code: CodeType) -> Iterator[Any]:
    yield code.co_code, code.co_names
    for constant in code.co_consts:
        yield from _code(constant) if isinstance(constant, CodeType) else _plain([constant])


def _plain(values: Any) -> Iterator[Any]:
    return (value for value in values if isinstance(value, _SCALARS))
