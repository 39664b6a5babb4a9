"""Run a trial once, in fresh processes that start their clocks together."""

import mmap
import os
import pickle
import subprocess
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from bench.worker import Reading, Worker

Trial = Callable[[Worker], None]

_REPOSITORY = Path(__file__).resolve().parent.parent
_WORKING_BYTES = 1 << 30
_OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Keeps Ray on loopback.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


class TrialError(Exception):
    """A worker ended without a result."""


def launch(
    trial: Trial,
    *,
    python: Path,
    processes: int,
    folder: Path,
    env: Mapping[str, str],
    output_bytes: int,
) -> list[Reading]:
    """The trial writes to `folder/out`; its temporary files go to `folder/tmp`."""
    scratch = folder / "tmp"
    scratch.mkdir()
    search_path = os.pathsep.join(filter(None, [str(_REPOSITORY), os.environ.get("PYTHONPATH")]))
    places = {"PYTHONPATH": search_path, "TMPDIR": str(scratch), "XDG_CACHE_HOME": str(scratch)}
    log = folder / "log"
    with ExitStack() as stack:
        stderr = stack.enter_context(log.open("ab"))
        workers = []
        try:
            for rank in range(processes):
                worker = subprocess.Popen(
                    [python, "-c", "from bench.worker import serve; serve()"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=stderr,
                    cwd=scratch,
                    env={**os.environ, **_OFFLINE, **places, **env},
                )
                workers.append(stack.enter_context(worker))
                _send(worker, (rank, processes, folder / "out", trial))
            for worker in workers:
                _receive(worker, log)
            _touch_memory(_WORKING_BYTES + output_bytes)
            for worker in workers:
                _send(worker, "go")
            return [_receive(worker, log) for worker in workers]
        except BaseException:
            for worker in workers:
                worker.kill()
            raise


def _touch_memory(size: int) -> None:
    """A virtual machine returns idle memory to its host, and is then slow to use it again."""
    mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()


def _send(worker: subprocess.Popen[bytes], message: object) -> None:
    assert worker.stdin
    pickle.dump(message, worker.stdin)
    worker.stdin.flush()


def _receive(worker: subprocess.Popen[bytes], log: Path) -> Any:
    assert worker.stdout
    try:
        return pickle.load(worker.stdout)
    except EOFError:
        status = worker.wait()
        ending = log.read_text(errors="replace")[-2000:]
        raise TrialError(f"exit status {status}\n{ending}") from None
