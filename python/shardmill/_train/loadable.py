"""`loader()` of a dataset or a mix: checks the arguments, and chooses the loader's class."""

from __future__ import annotations

import os
import sys
from typing import Generic, Literal, TypeVar

from .._errors import InvalidError
from .._options import Path, Size, encoded, whole_number
from .loader import Loader, Transform, _Setup
from .ranks import from_arguments

_MOST_THREADS = 1024

AnyLoader = TypeVar("AnyLoader", bound=Loader, covariant=True)


class Feeding(Generic[AnyLoader]):
    """What has a `loader`."""

    def _loader(self, setup: _Setup, for_torch: bool) -> AnyLoader:
        raise NotImplementedError

    def loader(
        self,
        *,
        batch_size: int = 32,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        batch_format: Literal["torch", "numpy"] = "torch",
        drop_last: bool | None = None,
        steps: int | None = None,
        lanes: int = 16,
        transform: Transform | None = None,
        cache_dir: Path | None = None,
        cache_limit: Size | None = None,
        unpickle: bool = False,
        pin_memory: bool = False,
        transform_threads: int = 1,
    ) -> AnyLoader:
        """Batches of `batch_size` rows for this rank, one epoch for each iteration.

        `rank` and `world_size` come from the launcher unless they are given. `drop_last` defaults
        to `shuffle`. `steps` fixes an epoch's length, which ranks need where row counts are
        unknown. `lanes` is how many places a batch draws from: at least the number of nodes.
        `transform` runs on each batch in the background, on `transform_threads` threads. Remote and
        compressed data is kept in `cache_dir`, up to `cache_limit`. `unpickle` runs the code in MDS
        `pkl` columns.
        `pin_memory` puts each batch's tensors in page-locked memory, for a faster copy to a GPU.
        """
        if batch_format not in ("torch", "numpy"):
            raise InvalidError(f'batch_format is {batch_format!r}; use "torch" or "numpy"')
        if transform is not None and not callable(transform):
            raise InvalidError("transform must be a function that takes a batch")
        if pin_memory and batch_format == "numpy" and transform is None:
            raise InvalidError('only tensors can be pinned; pass batch_format="torch"')
        options = encoded(
            batch_size=whole_number("batch_size", batch_size),
            shuffle=bool(shuffle),
            seed=whole_number("seed", seed, 0),
            drop_last=bool(shuffle if drop_last is None else drop_last),
            steps=None if steps is None else whole_number("steps", steps),
            lanes=whole_number("lanes", lanes),
            cache_dir=None if cache_dir is None else os.path.abspath(os.path.expanduser(cache_dir)),
            cache_limit=cache_limit,
        )
        ranks = from_arguments(rank, world_size)
        threads = whole_number("transform_threads", transform_threads)
        if threads > _MOST_THREADS:
            raise InvalidError(f"transform_threads is {threads}; pass {_MOST_THREADS} or fewer")
        setup = _Setup(
            self, options, ranks, batch_format, transform, unpickle, bool(pin_memory), threads
        )
        return self._loader(setup, batch_format == "torch" or bool(sys.modules.get("torch")))


class Loadable(Feeding[Loader]):
    """The part of `Dataset` that feeds trainers."""

    def _loader(self, setup: _Setup, for_torch: bool) -> Loader:
        if for_torch:
            from .torch import TorchLoader

            return TorchLoader(setup)
        return Loader(setup)
