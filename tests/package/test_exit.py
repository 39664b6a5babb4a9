"""Python exits quietly, with status 0, whatever another thread is doing in shardmill."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support.command import PATIENCE

# The main thread ends once `work` has called `tick` often enough to be in full flow. `Teardown`
# then hands the GIL around during finalisation, which ends each thread that waits for it.
SCRIPT = """
import atexit, itertools, select, sys, threading
{first}
import numpy as np, pyarrow as pa
import shardmill as sm

source, out = sys.argv[1:]
ticks, flowing = itertools.count(), threading.Event()

def tick(value=None):
    if next(ticks) == 20:
        flowing.set()
    return value

def consume(make):
    while True:
        for item in make():
            tick()

def endless():
    schema = pa.schema({{"n": pa.int64()}})
    batches = (tick(pa.record_batch([np.arange(50_000)], schema)) for _ in itertools.count())
    return sm.from_arrow(pa.RecordBatchReader.from_batches(schema, batches))

def work():
{work}

class Teardown:
    def __del__(self, select=select.select):
        for _ in range(20):
            select([], [], [], 0.001)

sys.teardown = Teardown()
thread = threading.Thread(target=work, daemon={daemon})
thread.start()
assert flowing.wait(100)
"""

WORK = {
    "numpy batches": "consume(lambda: sm.read(source).iter_batches(batch_size=10))",
    "arrow batches": """
        consume(lambda: sm.read(source).iter_batches(batch_size=10, batch_format="arrow"))
    """,
    "rows": "consume(sm.read(source).iter_rows)",
    "loader": 'consume(lambda: sm.read(source).loader(batch_format="numpy"))',
    "transform": 'consume(lambda: sm.read(source).loader(batch_format="numpy", transform=dict))',
    "function": """
        doubled = sm.read(source).map_batches(lambda batch: {"n": batch["id"] * 2}, batch_size=10)
        consume(doubled.filter(lambda batch: batch["n"] > 4).iter_batches)
    """,
    "write of files": """
        while True:
            tick(sm.read(source).write_parquet(out, overwrite=True))
    """,
    "write of numpy's memory": "endless().write_csv(out)",
}


def run(
    source: Path, out: Path, work: str, first: str = "", daemon: bool = True
) -> subprocess.CompletedProcess[str]:
    body = textwrap.indent(textwrap.dedent(work), "    ")
    script = SCRIPT.format(first=first, work=body, daemon=daemon)
    line = [sys.executable, "-c", script, source, out]
    return subprocess.run(line, capture_output=True, text=True, timeout=PATIENCE)


@pytest.mark.parametrize("work", WORK.values(), ids=list(WORK))
def test_exit_is_quiet_while_a_daemon_thread_works(source: Path, out: Path, work: str) -> None:
    for _ in range(3):
        done = run(source, out, work)
        assert (done.returncode, done.stderr) == (0, "")


def test_a_daemon_threads_writer_only_warns_that_its_rows_are_gone(source: Path, out: Path) -> None:
    work = """
        with sm.MDSWriter(out=out, columns={"value": "json"}) as writer:
            while True:
                writer.write({"value": [tick()] * 1000})
    """
    done = run(source, out, work)
    assert done.returncode == 0 and "Traceback" not in done.stderr
    assert "was not finished" in done.stderr and not (out / "index.json").exists()


@pytest.mark.parametrize(
    ("first", "daemon"),
    [("", False), ("atexit.register(lambda: (go.set(), thread.join()))", True)],
    ids=["joined by Python", "joined by an exit handler"],
)
def test_a_thread_that_is_joined_finishes_after_the_main_thread(
    source: Path, out: Path, first: str, daemon: bool
) -> None:
    work = """
        dataset = sm.read(source).map_batches(lambda batch: batch)
        batches = iter(dataset.loader(batch_size=10, batch_format="numpy", transform=dict))
        next(batches)
        flowing.set()
        go.wait() if thread.daemon else threading.main_thread().join()
        print(1 + sum(1 for _ in batches), dataset.count())
    """
    done = run(source, out, work, f"go = threading.Event()\n{first}", daemon)
    assert (done.returncode, done.stdout, done.stderr) == (0, "120 1200\n", "")
