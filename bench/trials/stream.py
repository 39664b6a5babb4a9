"""Ray Data as a reader, and the size of what each tool sends to a trainer."""

import pickle
import re
from pathlib import Path
from typing import Any

from bench.trials.read import Batches
from bench.worker import Worker

RAY_OBJECT_STORE_BYTES = 4 << 30


def ray_data() -> Batches:
    ray = _start_ray()

    def batches(source: str) -> Any:
        dataset = ray.data.read_parquet(source)
        return dataset.iter_batches(batch_size=None, batch_format="pyarrow")

    return batches


def shardmill_handle(worker: Worker, *, folder: Path) -> None:
    import shardmill as sm

    paths = _paths(folder)
    with worker.timed():
        handle = pickle.dumps(sm.read_parquet(paths))
    worker.reading.figures["handle_bytes"] = len(handle)
    worker.reading.evidence["files"] = len(pickle.loads(handle).input_files())


def ray_handle(worker: Worker, *, folder: Path) -> None:
    ray = _start_ray()
    paths = _paths(folder)
    with worker.timed():
        handle = ray.cloudpickle.dumps(ray.data.read_parquet(paths))
    worker.reading.figures["handle_bytes"] = len(handle)
    # Ray's input_files() is empty until the dataset has run, so look in the handle itself.
    worker.reading.evidence["files"] = len(set(re.findall(rb"part-\d+\.parquet", handle)))


def _paths(folder: Path) -> list[str]:
    return sorted(map(str, folder.rglob("*.parquet")))


def _start_ray() -> Any:
    """A private two-core cluster whose workers have already read Parquet."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    import ray
    import ray.data

    ray.init(
        address="local",
        num_cpus=2,
        object_store_memory=RAY_OBJECT_STORE_BYTES,
        include_dashboard=False,
        _node_ip_address="127.0.0.1",
    )
    ray.data.DataContext.get_current().enable_progress_bars = False
    files = [str(Path(f"warm-up-{number}.parquet").resolve()) for number in range(4)]
    for file in files:
        pq.write_table(pa.table({"id": [0]}), file)
    ray.data.read_parquet(files).take_all()
    return ray
