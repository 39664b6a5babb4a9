"""The threads on which the user's code runs. The engine starts them, and asks for each batch."""

from __future__ import annotations

import atexit
import threading
import time
import weakref
from contextlib import closing

from .. import _native
from . import Call

_EXIT_WITHIN = 2.0
_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


def start(channel: _native.WorkerChannel, function: _native.Function) -> None:
    # A daemon, so that a generator that never returns cannot keep the interpreter alive.
    thread = threading.Thread(
        target=_serve, args=(channel, function), name="shardmill", daemon=True
    )
    _threads.add(thread)
    thread.start()


def _serve(channel: _native.WorkerChannel, function: _native.Function) -> None:
    call: Call | None = None
    while True:
        try:
            if (arguments := channel.next_call()) is None:
                return
            call = call or function.start()
            with closing(call(*arguments)) as batches:
                del arguments
                all(map(channel.send, batches))
        except BaseException as error:
            channel.end_call(error)
        else:
            channel.end_call(None)


@atexit.register
def _stop() -> None:
    """Lets abandoned generators run their `finally` while Python is still whole."""
    _native.stop_workers()
    end = time.monotonic() + _EXIT_WITHIN
    for thread in list(_threads):
        if thread.is_alive():
            thread.join(max(0, end - time.monotonic()))
