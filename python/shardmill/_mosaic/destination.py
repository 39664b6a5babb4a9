"""The `out` argument of mosaicml-streaming: a folder, a URL, or a pair `(local, remote)`."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from .._errors import InvalidError

PathLike = str | os.PathLike[str]
Out = PathLike | Sequence[PathLike | None]

_REMOTE = re.compile(r"(?!file:)[a-z][a-z0-9+.-]+:/", re.IGNORECASE)


class Destination(NamedTuple):
    local: str | None
    remote: str | None

    @classmethod
    def of(cls, out: Out) -> Destination:
        if isinstance(out, str | os.PathLike):
            out = (None, out) if _REMOTE.match(os.fspath(out)) else (out, None)
        if not isinstance(out, Sequence) or len(out) != 2 or not any(out):
            raise InvalidError("expected a folder, a URL, or a pair (local, remote)")
        return cls(*(os.path.expanduser(side) if side else None for side in out))

    @property
    def primary(self) -> str:
        """Where the dataset is published."""
        return self.remote or self.local or ""

    def mirror(self, keep_local: bool) -> str | None:
        """The local folder that gets a copy of the remote one."""
        return self.local if keep_local and self.remote else None
