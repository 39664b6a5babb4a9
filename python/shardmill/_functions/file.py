"""The file that a reader of `read_files` gets."""

from __future__ import annotations

import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .. import _native

_BUFFER_BYTES = 1 << 16
# A large read is copied into place in pieces of this size, which bounds the extra memory.
_PIECE_BYTES = 8 << 20


@contextmanager
def _noting(failures: list[Exception]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        failures.append(error)
        raise


class _Raw(io.RawIOBase):
    def __init__(self, opened: _native.OpenFile, failures: list[Exception]) -> None:
        self._opened = opened
        self._failures = failures
        self._position = 0
        self.name = opened.path

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._opened.size)[whence]
        if position < 0:
            raise OSError(f"{self.name}: cannot seek to before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        with _noting(self._failures):
            piece = self._opened.read(self._position, min(len(view), _PIECE_BYTES))
        view[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)


class File(io.BufferedReader):
    """A seekable binary file, local or remote, at the version that was listed."""

    def __init__(self, opened: _native.OpenFile) -> None:
        # What the store or the disk has raised, which a library may turn into an error of its own.
        self._failures: list[Exception] = []
        super().__init__(_Raw(opened, self._failures), _BUFFER_BYTES)
        self._opened = opened
        self._scratch: str | None = None
        self._copy: str | None = None

    @property
    def path(self) -> str:
        """The absolute path or the URL."""
        return self._opened.path

    @property
    def size(self) -> int:
        return self._opened.size

    def read(self, size: int | None = -1, /) -> bytes:
        # With a size, the bytes are read into their place and not joined from small pieces.
        left = max(0, self.size - self.tell())
        return super().read(left if size is None or size < 0 else min(size, left))

    def local_path(self) -> str:
        """A path on this machine, for libraries that want one.

        A remote file is downloaded to the temporary folder, and removed when the reader ends.
        """
        with _noting(self._failures):
            return self._local_path()

    def _local_path(self) -> str:
        if self._opened.is_local:
            # A read fails if the file has changed since it was listed.
            self._opened.read(0, 1)
            return self.path
        if self._copy is None:
            self._scratch = self._scratch or tempfile.mkdtemp(prefix="shardmill-")
            # Libraries tell formats by their extensions, so the name is kept.
            path = os.path.join(self._scratch, self.path.rpartition("/")[2] or "file")
            with open(path, "wb") as copy:
                shutil.copyfileobj(_Raw(self._opened, self._failures), copy, _PIECE_BYTES)
            self._copy = path
        return self._copy

    def _release(self) -> None:
        self._opened.close()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)
