"""What tells one of the user's functions from another of the same version."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from types import CodeType
from typing import Any

_SCALARS = (bool, int, float, str, bytes, type(None))
# How far values are followed into containers, objects and other functions.
_DEPTH = 4
_MOST_ITEMS = 32


def name_of(function: Any) -> str:
    function = getattr(function, "func", function)
    return str(getattr(function, "__name__", type(function).__name__))


def unique_name(function: Any) -> str:
    """All lambdas have one name, so their code stands in for it."""
    if (name := name_of(function)) != "<lambda>":
        return name
    return f"<lambda {code_digest(getattr(function, 'func', function).__code__)[:12]}>"


def code_digest(function: Any) -> str:
    """Of its code, and of the plain values that it has been given, has captured or names."""
    # It loads OpenSSL, which costs every process 4 MiB.
    import hashlib

    return hashlib.sha256(repr(list(_parts(function, _DEPTH))).encode()).hexdigest()


def _parts(value: Any, depth: int) -> Iterator[Any]:
    if type(value) in _SCALARS:
        yield value
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names
        for constant in value.co_consts:
            yield from _parts(constant, depth)
    elif depth:
        for member in islice(_members(value), _MOST_ITEMS):
            yield from _parts(member, depth - 1)


def _members(value: Any) -> Iterator[Any]:
    if isinstance(value, functools.partial):
        yield from (value.func, *value.args, *value.keywords.values())
    elif inspect.ismethod(value):
        yield from (value.__func__, value.__self__)
    elif inspect.isfunction(value):
        yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
        for cell in value.__closure__ or ():
            # The cell of a name that is assigned only later is empty.
            with suppress(ValueError):
                yield cell.cell_contents
        yield from (
            value.__globals__[it] for it in value.__code__.co_names if it in value.__globals__
        )
    elif isinstance(value, dict):
        yield from (part for item in list(value.items()) for part in item)
    elif isinstance(value, list | tuple):
        yield from value
    elif isinstance(value, set | frozenset):
        yield from sorted(repr(item) for item in value if type(item) in _SCALARS)
    elif isinstance(value, type):
        yield from (it.__code__ for it in vars(value).values() if inspect.isfunction(it))
    elif not inspect.ismodule(value):
        yield from (type(value), *getattr(value, "__dict__", {}).values())
