"""The `shardmill` command."""

import resource
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from bench.worker import Worker


def convert(worker: Worker, *, source: str, flags: Sequence[str] = ()) -> None:
    # The command that came with this environment's package goes before any other on PATH.
    program = shutil.which("shardmill", path=Path(sys.executable).parent) or "shardmill"
    command = [program, "convert", source, "-o", str(worker.out), "--threads", "2", *flags]
    with worker.timed():
        subprocess.run(command, check=True)
    # A child's ru_maxrss starts from its parent's size, which for this bare worker is about 15 MiB.
    worker.reading.peak_mib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
