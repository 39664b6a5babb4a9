"""Spark and Ray on this machine's two cores. Each trial warms its cluster before the clock runs."""

import importlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bench import scratch
from bench.worker import Worker


@contextmanager
def _spark(source: Path) -> Iterator[Any]:
    """The files as a DataFrame with one partition each, in order."""
    from pyspark.sql import SparkSession

    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    builder = SparkSession.Builder().master("local[2]")
    for name, value in {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.ui.enabled": "false",
        "spark.sql.files.minPartitionNum": "1",
    }.items():
        builder = builder.config(name, value)
    spark = builder.getOrCreate()
    try:
        # Spark orders the files of one scan by size.
        frame, *others = (spark.read.parquet(str(file)) for file in sorted(source.iterdir()))
        for other in others:
            frame = frame.union(other)
        yield frame
    finally:
        spark.stop()


def dataframe_to_mds(
    worker: Worker,
    *,
    module: str,
    source: Path,
    columns: Mapping[str, str],
    remote: str | None = None,
) -> None:
    """With `remote`, also measures how much the temporary folder grows."""
    convert = importlib.import_module(module).dataframe_to_mds
    options = {"columns": dict(columns), "compression": None}
    with _spark(source) as frame:
        warm_up = worker.out.with_name("warm-up")
        # The JVM compiles each query anew, so only the same one warms it.
        _discard(frame)
        convert(frame, mds_kwargs={**options, "out": str(warm_up)})
        shutil.rmtree(warm_up)
        _discard(frame)
        if remote is None:
            worker.reading.figures["discard_seconds"] = _discard(frame)
            with worker.timed():
                convert(frame, mds_kwargs={**options, "out": str(worker.out)})
            return
        folder = Path(tempfile.gettempdir())
        idle = scratch.size(folder)
        with scratch.peak_bytes(folder) as peak, worker.timed():
            convert(frame, mds_kwargs={**options, "out": remote})
        worker.reading.figures["scratch_bytes"] = max(peak.result() - idle, 0)


def _discard(frame: Any) -> float:
    """The seconds that any `mapInArrow` costs."""

    def count(batches: Iterable[Any]) -> Iterator[Any]:
        import pyarrow as pa

        yield pa.record_batch({"rows": pa.array([sum(map(len, batches))], pa.int64())})

    start = time.monotonic()
    frame.mapInArrow(count, "rows long").collect()
    return time.monotonic() - start


def on_ray(worker: Worker, *, source: str) -> None:
    import ray

    import shardmill as sm

    # The paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as folder:
        os.environ["RAY_TMPDIR"] = folder
        ray.init("local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
        try:
            for _ in range(3):
                sm.read_parquet(source).write_mds(worker.out, executor="ray")
                shutil.rmtree(worker.out)
            with worker.timed():
                sm.read_parquet(source).write_mds(worker.out, executor="ray")
        finally:
            ray.shutdown()


def driver(worker: Worker, *, tasks: int) -> None:
    """Plans and commits here. Other processes stand in for a cluster, one row to a task."""
    from concurrent.futures import ProcessPoolExecutor
    from functools import partial
    from multiprocessing import get_context

    import pyarrow as pa

    from shardmill._convert.job import Job
    from shardmill._convert.options import mds_options

    with worker.timed(), ProcessPoolExecutor(2, get_context("spawn")) as pool:
        job = Job.plan(worker.out, mds_options(), pa.schema({"id": pa.int64()}), indexes="both")
        tokens = list(pool.map(partial(_one_row, job), range(tasks), chunksize=1000))
        worker.reading.evidence["rows"] = job.commit(tokens).rows


def _one_row(job: Any, task: int) -> str:
    import pyarrow as pa

    return str(job.write_batches(task, [pa.record_batch({"id": [task]})], threads=1))
