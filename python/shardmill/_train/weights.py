"""A mix's weights as whole numbers, which is what keeps its shares exact on every machine."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from numbers import Rational
from typing import Any, SupportsFloat

from .._errors import InvalidError
from .._options import whole_number

Shares = Mapping[str, SupportsFloat]
Weights = Shares | Sequence[tuple[float, Shares]]

# Checkpoints depend on all three.
_LARGEST_DENOMINATOR = 10**9
_TOLERANCE = 1e-15
_LARGEST_TOTAL = 1 << 60


def phases(names: list[str], weights: Weights) -> list[dict[str, Any]]:
    """For each phase, its start and a weight for each name."""
    given: Any = [(0, weights)] if isinstance(weights, Mapping) else weights
    if not (isinstance(given, Sequence) and given and all(map(_is_phase, given))):
        raise InvalidError(
            'pass weights by name, as in {"web": 0.7, "code": 0.3}, or phases, as in '
            "[(0, early), (1000, late)]"
        )
    named = {name for _, shares in given for name in shares}
    if unknown := named.difference(names):
        raise InvalidError(
            f"{min(unknown, key=str)!r} has a weight but is no source; there are {names}"
        )
    if unnamed := set(names) - named:
        raise InvalidError(f"source {min(unnamed)!r} has no weight; give it one, which may be 0")
    return [
        {
            "start": whole_number("a phase's first row", _as_int(start), 0),
            "weights": _whole([_fraction(name, shares.get(name, 0)) for name in names]),
        }
        for start, shares in given
    ]


def _as_int(number: Any) -> Any:
    return int(number) if isinstance(number, float) and number.is_integer() else number


def _is_phase(phase: Any) -> bool:
    return isinstance(phase, Sequence) and len(phase) == 2 and isinstance(phase[1], Mapping)


def _fraction(name: str, weight: Any) -> Fraction:
    """A float is taken for the simple fraction that it stands for, such as 7/10 or 1/3."""
    if not (hasattr(weight, "__float__") and 0 <= float(weight) < math.inf):
        raise InvalidError(f"the weight of {name!r} is {weight!r}; it must be a number, 0 or more")
    if isinstance(weight, Rational):
        return Fraction(int(weight.numerator), int(weight.denominator))
    exact = Fraction(float(weight))
    simple = exact.limit_denominator(_LARGEST_DENOMINATOR)
    return simple if abs(simple - exact) <= exact * _TOLERANCE else exact


def _whole(weights: list[Fraction]) -> list[int]:
    if not (total := sum(weights)):
        raise InvalidError("all weights of a phase are 0; give some source more")
    shares = [weight / total for weight in weights]
    scale = min(math.lcm(*(share.denominator for share in shares)), _LARGEST_TOTAL)
    return [math.ceil(share * scale) for share in shares]
