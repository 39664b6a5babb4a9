"""`sm.mix`: several datasets in given proportions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._errors import InvalidError
from .._handle import Openable
from .._native import Mix as NativeMix
from .._options import encoded
from .loadable import Feeding, Loadable
from .loader import _Setup
from .mix_loader import MixLoader
from .weights import Weights, phases


def mix(
    sources: Mapping[str, Openable], *, weights: Weights, name_column: str | None = None
) -> Mix:
    """Rows of several datasets for a `loader(steps=...)`, each source within one row of its share.

    A source is MDS, Parquet, Delta or `indexed()`. `weights` gives each name its share of the rows,
    or is a list of phases: `[(0, early), (1_000_000, late)]`. `name_column` adds a column with
    each row's source.
    """
    if not (
        isinstance(sources, Mapping) and sources and all(isinstance(name, str) for name in sources)
    ):
        raise InvalidError('pass the sources by name, as in {"web": web, "code": code}')
    for name, source in sources.items():
        if not isinstance(source, Loadable):
            raise InvalidError(f"source {name!r} is no dataset; pass what sm.read() returns")
    names = list(sources)
    options = encoded(names=names, phases=phases(names, weights), name_column=name_column)
    return Mix(dict(sources), options)


class Mix(Feeding[MixLoader]):
    """It has no end, so its `loader` needs `steps`. `sm.mix` makes one."""

    def __init__(self, sources: dict[str, Openable], options: str) -> None:
        self._sources, self._options = sources, options
        self._opened: NativeMix | None = self._open()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_opened": None}

    def __repr__(self) -> str:
        return f"Mix({', '.join(map(repr, self._sources))})"

    @property
    def _native(self) -> NativeMix:
        self._opened = self._opened or self._open()
        return self._opened

    def _open(self) -> NativeMix:
        return NativeMix([source._native for source in self._sources.values()], self._options)

    def _loader(self, setup: _Setup, for_torch: bool) -> MixLoader:
        if for_torch:
            from .torch import TorchMixLoader

            return TorchMixLoader(setup)
        return MixLoader(setup)
