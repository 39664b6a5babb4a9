"""One pipeline, with the CPU time of what it does in order, apart from cutting text."""

import importlib
import os
import shutil
import time
from pathlib import Path

from bench.worker import Worker

# The places of `utime` and `stime` among the fields of /proc/PID/stat that follow the name.
USER, KERNEL = 11, 12


def pipeline(
    worker: Worker, *, source: str, output: str, compression: str | None, cores: int
) -> None:
    # Threads that only wait for files are not among `threads`, and must not have a core to spare.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    import shardmill as sm

    if output == "batches":
        importlib.import_module("pyarrow")
    if os.path.isfile(source):
        # A file of gigabytes may have left the page cache, and the disk is not what is measured.
        with open(source, "rb") as file, open(os.devnull, "wb") as nowhere:
            shutil.copyfileobj(file, nowhere)
    with worker.timed():
        cpu, own = time.process_time(), time.thread_time()
        dataset = sm.read(source, threads=cores)
        if output == "batches":
            batches = dataset.iter_batches(batch_format="arrow")
            worker.reading.evidence["rows"] = sum(map(len, batches))
        elif output == "mds":
            dataset.write_mds(worker.out, compression=compression)
        else:
            write = getattr(dataset, f"write_{output}")
            write(worker.out / f"all.{output}", compression=compression)
        cpu, own = time.process_time() - cpu, time.thread_time() - own
    # Shards are stored side by side, but the pieces of one file follow each other.
    user, kernel = (0, 0) if output == "mds" else map(_io_thread_seconds, (USER, KERNEL))
    worker.reading.figures.update(cpu_seconds=cpu, serial_seconds=own + user, write_seconds=kernel)


def _io_thread_seconds(field: int) -> float:
    threads = Path("/proc/self/task").iterdir()
    stats = [_read(one / "stat").partition("(shardmill-io) ")[2].split() for one in threads]
    return sum(int(stat[field]) for stat in stats if stat) / os.sysconf("SC_CLK_TCK")


def _read(file: Path) -> str:
    try:
        return file.read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""
