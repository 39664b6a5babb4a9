"""Sizes and counts as mosaicml-streaming lets them be written: "64mb" and "100k"."""

from __future__ import annotations

import re

from .._errors import InvalidError

_NUMBER = r"\s*(\d+\.?\d*(?:e\d+)?|\.\d+)\s*"
_SIZE = re.compile(_NUMBER + r"(?:([kmgtpe])i?b|b)?\s*", re.IGNORECASE)
_COUNT = re.compile(_NUMBER + r"([kmbt])?\s*", re.IGNORECASE)


def size(name: str, value: float | str) -> float:
    if not isinstance(value, str):
        return value
    if not (match := _SIZE.fullmatch(value)):
        raise InvalidError(f'{name} {value!r} is not a size such as "500kb" or "64mb"')
    return float(match[1]) * int(1024 ** " kmgtpe".index((match[2] or " ").lower()))


def count(name: str, value: float | str) -> float:
    if not isinstance(value, str):
        return value
    if not (match := _COUNT.fullmatch(value)):
        raise InvalidError(f'{name} {value!r} is not a count such as "100k" or "2.5m"')
    return float(match[1]) * int(1000 ** " kmbt".index((match[2] or " ").lower()))
