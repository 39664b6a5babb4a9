"""The threads on which the user's code runs. The engine starts them, and asks for each batch."""

from __future__ import annotations

import threading
from contextlib import closing

from .. import _native
from . import Call, UnreadableFileError


def start(channel: _native.WorkerChannel, function: _native.Function) -> None:
    # A daemon, so that a generator that never returns cannot keep the interpreter alive.
    thread = threading.Thread(
        target=_serve, args=(channel, function), name="shardmill", daemon=True
    )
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
        except UnreadableFileError as error:
            channel.skip_file(str(error))
        except BaseException as error:
            channel.end_call(error)
        else:
            channel.end_call(None)
