"""The ranks and the framework that a loop runs under, also as seen from a spawned worker."""

from __future__ import annotations

from typing import Any, NamedTuple

from .frameworks import Framework, calling_framework
from .ranks import Ranks, from_environment, from_process_group


class Launch(NamedTuple):
    """A spawned worker lacks its parent's process group and callers, so a pickle brings them."""

    group: Ranks | None = None
    callers: Framework | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Launch, (from_process_group(), calling_framework())

    def ranks(self, worker: Any) -> Ranks:
        """Looked up each time, since a loader may be made before the group, or elsewhere."""
        return from_process_group() or (self.group if worker else None) or from_environment()

    def framework(self, worker: Any) -> Framework:
        own = calling_framework()
        if not (worker and self.callers) or self.callers == Framework():
            return own
        return self.callers._replace(divides=own.divides or self.callers.divides)
