"""Stands in for Ray where a test needs only its tasks, and runs them in this process."""

import sys
import types

import pytest

from shardmill import _native


@pytest.fixture
def executor(monkeypatch):
    """`executor="ray"` runs the tasks here, the last first, and then calls `afterwards`."""

    def outcomes(dataset, job, tasks):
        yield from (_native.run_dataset_task(job, task, dataset) for task in reversed(tasks))
        module.afterwards()

    module = types.SimpleNamespace(TASK_BYTES=50_000, outcomes=outcomes, afterwards=lambda: None)
    monkeypatch.setitem(sys.modules, "shardmill._ray.executor", module)
    return module
