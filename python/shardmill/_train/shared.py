"""A small value that a process shares with its `DataLoader` workers.

Workers that do not persist are new copies in each loop, so only this tells them of earlier loops.
All values lie in one temporary file without a name, which the system removes.
"""

from __future__ import annotations

import fcntl
import json
import os
import sys
import threading
from collections.abc import Callable
from typing import IO, Any

from .._errors import StoreError


class _File:
    """Made when the first process is started, since until then there is nobody to share with."""

    def __init__(self) -> None:
        self.opened: IO[bytes] | None = None
        self.lock = threading.Lock()
        os.register_at_fork(before=self.open, after_in_child=self._unlock)

    def __reduce__(self) -> tuple[Any, ...]:
        from multiprocessing.reduction import DupFd

        return _inherit, (DupFd(self.open().fileno()),)

    def open(self) -> IO[bytes]:
        import tempfile

        self.opened = self.opened or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        return self.opened

    def _unlock(self) -> None:
        self.lock = threading.Lock()


_FILES: list[_File] = []


def _file() -> _File:
    if not _FILES:
        _FILES.append(_File())
    return _FILES[0]


def _inherit(descriptor: Any) -> _File:
    _file().opened = os.fdopen(descriptor.detach(), "r+b", buffering=0)
    return _file()


class Shared:
    """Holds JSON. A copy in anything but a worker, such as another rank, is a value of its own."""

    def __init__(self, value: Any) -> None:
        self._value, self._file = value, _file()
        self._name, self._maker = os.urandom(8).hex(), os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        context = sys.modules.get("multiprocessing.context")
        is_spawning = context and context.get_spawning_popen()
        return Shared, (self.get(),), self.__dict__ if is_spawning else None

    def get(self) -> Any:
        return self.update(lambda value: value)

    def update(self, change: Callable[[Any], Any]) -> Any:
        """Replaces the value in one step, and returns the new one."""
        owner, file = self._owner(), self._file.opened
        if file is None:
            if owner != os.getpid():
                raise StoreError("DataLoader workers need a temporary file; set TMPDIR to a folder")
            self._value = change(self._value)
            return self._value
        with self._file.lock:
            fcntl.lockf(file, fcntl.LOCK_EX)
            try:
                text = os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0)
                values, key = json.loads(text or "{}"), f"{self._name} {owner}"
                self._value = change(values.get(key, self._value))
                if self._value != values.get(key) and (key in values or owner != os.getpid()):
                    changed = json.dumps({**values, key: self._value}).encode()
                    # One write, which a kill cannot cut in two.
                    os.pwrite(file.fileno(), changed.ljust(len(text)), 0)
            finally:
                fcntl.lockf(file, fcntl.LOCK_UN)
        return self._value

    def _owner(self) -> int:
        """The process whose value it is."""
        data = sys.modules.get("torch.utils.data")
        if data and data.get_worker_info() and self._maker != os.getpid():
            return int(sys.modules["multiprocessing"].parent_process().pid)
        return os.getpid()
