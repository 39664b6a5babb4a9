"""The training examples, as real jobs."""

import contextlib
import json
import os
import runpy
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

import shardmill as sm
from tests.support import models
from tests.support.paths import EXAMPLES
from tests.support.ranks import started
from tests.support.training import ids, loader_of


@contextlib.contextmanager
def job(ranks, example, *arguments):
    """Starts the processes as torchrun does. Gives the records of all ranks for each step."""
    command = [sys.executable, EXAMPLES / example, *arguments]
    with started(ranks, command, stdout=subprocess.PIPE) as processes:
        yield zip(*(map(json.loads, process.stdout) for process in processes), strict=True)


def test_a_killed_job_resumes_on_one_and_on_three_processes(tmp_path):
    import torch

    checkpoint = tmp_path / "checkpoint.pt"
    example = "train_distributed.py", EXAMPLES / "data", checkpoint
    with job(2, *example, "--epochs=1000000") as steps:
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
        with job(ranks, *example, f"--epochs={epochs}") as steps:
            resumed = list(steps)
        assert rows(resumed) == unbroken[saved["step"] :]
        losses.append([sum(record["loss"] for record in step) / ranks for step in resumed])
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


def test_a_killed_job_on_a_mix_of_raw_text_resumes_on_three_and_on_one(tmp_path):
    import torch

    def rows(ranks, steps):
        """The global batches of a job that is killed after so many."""
        flags = "--tokenizer", models.folder("gpt2"), "--steps=1000000"
        with job(ranks, "train_mix.py", "train", tmp_path, *flags) as run:
            return [[row for it in next(run) for row in it["rows"]] for _ in range(steps)]

    runpy.run_path(str(EXAMPLES / "train_mix.py"))["prepare"](tmp_path)
    killed, saved = rows(2, 15), torch.load(tmp_path / "checkpoint.pt")
    (tmp_path / "checkpoint.pt").unlink()
    unbroken = rows(1, saved["step"] + 40)
    assert killed == unbroken[:15]
    for ranks in (3, 1):
        torch.save(saved, tmp_path / "checkpoint.pt")
        assert rows(ranks, 40) == unbroken[saved["step"] :]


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


def test_ray_train_without_its_torch_backend_gives_the_ranks(ray_cluster, tmp_path):
    from ray.train import RunConfig, ScalingConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    dataset = sm.read(EXAMPLES / "data")

    def rows():
        return [batch["id"].tolist() for batch in dataset.loader(batch_format="numpy", steps=3)]

    def work():
        import ray.train

        (tmp_path / str(ray.train.get_context().get_world_rank())).write_text(json.dumps(rows()))

    run = RunConfig(storage_path=str(tmp_path / "runs"))
    scaling = ScalingConfig(num_workers=2, resources_per_worker={"CPU": 0.5})
    DataParallelTrainer(work, scaling_config=scaling, run_config=run).fit()
    for rank in range(2):
        expected = ids(loader_of(dataset, steps=3, rank=rank, world_size=2))
        assert json.loads((tmp_path / str(rank)).read_text()) == expected

    def outside():
        import ray.train  # noqa: F401

        return rows()

    assert ray_cluster.get(ray_cluster.remote(outside).remote()) == rows()
