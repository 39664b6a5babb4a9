"""The paths of a dataset's files, made one at a time from the shared manifest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import overload

from ._handle import Openable


class InputFiles(Sequence[str]):
    def __init__(self, dataset: Openable, indices: range) -> None:
        self._dataset = dataset
        self._indices = indices

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, index: int) -> str: ...

    @overload
    def __getitem__(self, index: slice) -> InputFiles: ...

    def __getitem__(self, index: int | slice) -> str | InputFiles:
        if isinstance(index, slice):
            return InputFiles(self._dataset, self._indices[index])
        return self._dataset._native.file_path(self._indices[index])

    def __iter__(self) -> Iterator[str]:
        return map(self._dataset._native.file_path, self._indices)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, InputFiles | list | tuple):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __repr__(self) -> str:
        more = f", ... {len(self) - 3:,} more" if len(self) > 3 else ""
        return f"[{', '.join(map(repr, self[:3]))}{more}]"
