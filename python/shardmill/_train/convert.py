"""The engine's batches as what the loop gets: tensors and lists, after the transform."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, NamedTuple

from .. import _native
from .._batches.tensors import to_numpy, to_torch
from .._batches.values import decoder
from .._errors import InvalidError, add_note
from .prefetch import in_background


class Conversion(NamedTuple):
    as_torch: bool
    unpickle: bool
    transform: Callable[[dict[str, Any]], Any] | None
    threads: int

    def batches(self, native: _native.LoaderBatches) -> Generator[tuple[Any, str, bool]]:
        """Each with the checkpoint after it, and whether it is the last."""
        process = os.getpid()
        with closing(native):
            if self.transform:
                batches = in_background(native.next, self._finish, native.close, self.threads)
            else:
                batches = (self._finish(made) for made in iter(native.next, None))
            with closing(batches):
                for batch in batches:
                    yield batch
                    if os.getpid() != process:
                        raise InvalidError(
                            "this loop was begun before a fork, and its threads stayed in the "
                            "parent; start a new loop in this process"
                        )

    def _finish(self, made: tuple[list[_native._Column], str, bool]) -> tuple[Any, str, bool]:
        batch = {}
        for name, tensors, encoding, cells in made[0]:
            if tensors is None:
                batch[name] = self._values(name, encoding, cells)
            else:
                batch[name] = to_torch(to_numpy(tensors)) if self.as_torch else to_numpy(tensors)
        return self.transform(batch) if self.transform else batch, made[1], made[2]

    def _values(self, name: str, encoding: str | None, values: Any) -> Any:
        try:
            if hasattr(values, "schema"):
                from .._batches.formats import rows_of

                return [row[name] for row in rows_of(values, self.unpickle)]
            decode = encoding and decoder(encoding, unpickle=self.unpickle)
            return list(map(decode, values)) if decode else values
        except InvalidError as error:
            add_note(error, f"in column {name!r}")
            raise
