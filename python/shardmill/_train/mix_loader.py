"""The loader of a mix, whose loops follow each other without a gap."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from .. import _native
from .loader import Loader


class MixLoader(Loader):
    """An iterable of batches that can be saved and resumed. `sm.mix(...).loader` makes one."""

    def __iter__(self) -> Iterator[Any]:
        """The next `steps` batches or, after `load_state_dict`, the rest of the saved loop."""
        self._end_loop()
        return super().__iter__()

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of this loop. A checkpoint within that loop stays in force."""
        self._end_loop()
        super().set_epoch(epoch)

    def source_epochs(self) -> dict[str, float]:
        """How many times each source will have been gone through when the coming loop ends."""
        return dict(self._native.source_epochs(self._now, self._topology()))

    @property
    def _native(self) -> _native.MixLoader:
        if not isinstance(self._opened, _native.MixLoader):
            self._opened = _native.MixLoader(self._setup.dataset._native, self._setup.options)
        return self._opened

    def _end_loop(self) -> None:
        """The next loop starts where the last one was left. Workers cannot agree on that."""
        if self._now != self._start and not self._worker():
            self._seek(self._native.with_loop_ended(self._now))

    def _start_of(self, epoch: int) -> str:
        return self._native.at_epoch(self._start, epoch, self._topology())

    def _has_begun(self) -> bool:
        return bool(json.loads(self._now)["step"])

    def _next_epoch(self) -> None:
        if self._worker():
            super()._next_epoch()
        else:
            self._seek(self._native.with_loop_ended(self._now))
