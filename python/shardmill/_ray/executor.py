"""`executor="ray"`: carries the engine's tasks out and their outcomes back."""

from __future__ import annotations

import json
import time
from collections.abc import Generator
from itertools import islice
from typing import Any

from .. import _native
from .._databricks import Login, login_for_tasks, signed_in
from .._errors import InvalidError
from .._handle import Handle

try:
    import ray
except ImportError as error:
    raise InvalidError("Ray is not installed; run pip install 'shardmill[ray]'") from error

# The least input that is worth a task of its own.
TASK_BYTES = 32 << 20
_TICK = 0.1
_RECOUNT_EVERY = 5.0
_STOP_WITHIN = 20.0
# Waiting tasks keep the workers busy, and tell an autoscaler that there is more to do.
_TASKS_PER_SLOT = 2
_LEAST_IN_FLIGHT = 8


def for_tasks(dataset: _native.Dataset) -> tuple[Handle, int]:
    """A handle whose threads and memory are those of one task, and the number of its threads."""
    if not ray.is_initialized():
        ray.init()
    handle = Handle.of(dataset, for_tasks=True)
    resources = json.loads(handle.resources)
    resources["threads"] = resources["threads"] or 1
    return handle._replace(resources=json.dumps(resources)), resources["threads"]


def shardmill_task(shared: tuple[Handle, str, Login | None], task: int) -> str:
    handle, job, login = shared
    with signed_in(login):
        return _native.run_dataset_task(job, task, handle.open(for_task=True))


def outcomes(dataset: _native.Dataset, job: str, tasks: list[int]) -> Generator[str | None]:
    """Each task's outcome as it comes, and None while waiting. Closing stops the tasks."""
    handle, threads = for_tasks(dataset)
    shared = ray.put((handle, job, login_for_tasks(handle.files, job)))
    options: dict[str, Any] = {"num_cpus": threads, "retry_exceptions": [OSError]}
    run: Any = ray.remote(**options)(shardmill_task)
    waiting, room, recount_at = iter(tasks), 0, 0.0
    running: list[Any] = []
    try:
        while True:
            if time.monotonic() >= recount_at:
                slots = int(ray.cluster_resources().get("CPU", 0)) // threads
                room = max(_TASKS_PER_SLOT * slots, _LEAST_IN_FLIGHT)
                recount_at = time.monotonic() + _RECOUNT_EVERY
            for task in islice(waiting, max(room - len(running), 0)):
                running.append(run.remote(shared, task))
            if not running:
                return
            done, running = ray.wait(running, timeout=_TICK)
            yield ray.get(done[0]) if done else None
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    finally:
        for reference in running:
            ray.cancel(reference)
        if running:
            ray.wait(running, num_returns=len(running), timeout=_STOP_WITHIN)
