"""The two training examples, as real jobs."""

import contextlib
import json
import os
import runpy
import socket
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

import shardmill as sm
from tests.support.paths import EXAMPLES
from tests.support.training import ids, loader_of


@contextlib.contextmanager
def job(ranks, checkpoint, epochs):
    """Starts the processes as torchrun does. Gives the records of all ranks for each step."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, EXAMPLES / "train_distributed.py", EXAMPLES / "data", checkpoint]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
    with contextlib.ExitStack() as stack:
        outputs = []
        for rank in range(ranks):
            env = {**os.environ, **shared, "RANK": str(rank), "WORLD_SIZE": str(ranks)}
            process = subprocess.Popen(
                [*command, f"--epochs={epochs}"], env=env, stdout=subprocess.PIPE
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            outputs.append(map(json.loads, process.stdout))
        yield zip(*outputs, strict=True)


def test_a_killed_job_resumes_on_one_and_on_three_processes(tmp_path):
    import torch

    checkpoint = tmp_path / "checkpoint.pt"
    with job(2, checkpoint, epochs=10**6) as steps:
        killed = [next(steps) for _ in range(15)]
    saved = torch.load(checkpoint)
    epochs = saved["loader"]["epoch"] + 2
    loader = loader_of(sm.read(EXAMPLES / "data"), batch_size=48, seed=7)
    unbroken = [sorted(batch) for _ in range(epochs) for batch in ids(loader)]

    def rows(run):
        return [sorted(row for record in step for row in record["rows"]) for step in run]

    assert rows(killed) == unbroken[:15]
    losses = []
    for ranks in (1, 3):
        torch.save(saved, checkpoint)
        with job(ranks, checkpoint, epochs) as steps:
            resumed = list(steps)
        assert rows(resumed) == unbroken[saved["step"] :]
        losses.append([sum(record["loss"] for record in step) / ranks for step in resumed])
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


@pytest.mark.timeout(900)
def test_ray_train_gets_100_000_files_as_a_small_handle(ray_cluster, tmp_path):
    import torch
    from ray._private.internal_api import node_stats

    table = pq.read_table(EXAMPLES / "data", columns=["id", "tokens", "score"])
    for group in range(100):
        folder = tmp_path / "data" / f"{group:02}"
        folder.mkdir(parents=True)
        pq.write_table(table.slice(group * 10, 10), folder / "000.parquet", store_schema=False)
        for number in range(1, 1000):
            os.link(folder / "000.parquet", folder / f"{number:03}.parquet")
    dataset = sm.read(tmp_path / "data")
    assert len(dataset.input_files()) == 100_000
    # A worker that listed the folder again would find other files, and fail.
    os.link(folder / "000.parquet", folder / "late.parquet")

    def large_objects():
        nodes = (node for node in ray_cluster.nodes() if node["Alive"])
        stats = (node_stats(node["NodeManagerAddress"], node["NodeManagerPort"]) for node in nodes)
        workers = (worker for node in stats for worker in node.core_workers_stats)
        held = (reference for worker in workers for reference in worker.object_refs)
        return {reference.object_id for reference in held if reference.object_size > 1 << 20}

    before = large_objects()
    for _ in range(2):
        assert len(ray_cluster.cloudpickle.dumps(dataset)) < 4096
    runpy.run_path(str(EXAMPLES / "train_ray.py"))["train"](dataset, tmp_path / "out", steps=30)
    assert len(large_objects() - before) == 1

    first, second = (torch.load(tmp_path / "out" / f"rank-{rank}.pt") for rank in range(2))
    assert first["loader"] == second["loader"]
    assert (first["loader"]["epoch"], first["loader"]["global_batch_size"]) == (1, 48)
    assert len(first["losses"]) == len(second["losses"]) == 30
    assert first["losses"] != second["losses"]
    assert all(map(torch.equal, first["model"].values(), second["model"].values()))
