"""Trains a small model with Ray Train. Each worker gets the dataset as a handle of a few KiB.

python examples/train_ray.py examples/data out/ray
"""

import argparse
from pathlib import Path

import ray
import ray.train.torch
import torch

import shardmill as sm


def featurize(batch: dict) -> dict:
    counts = [torch.bincount(tokens, minlength=10) for tokens in batch["tokens"]]
    return {"id": batch["id"], "x": torch.stack(counts).float(), "y": batch["score"].float()}


def train_worker(config: dict) -> None:
    loader = config["dataset"].loader(batch_size=24, steps=config["steps"], transform=featurize)
    model = ray.train.torch.prepare_model(torch.nn.Linear(10, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    losses = []
    for batch in loader:
        loss = torch.nn.functional.mse_loss(model(batch["x"]).squeeze(1), batch["y"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    rank = ray.train.get_context().get_world_rank()
    result = {"model": model.state_dict(), "loader": loader.state_dict(), "losses": losses}
    torch.save(result, config["out"] / f"rank-{rank}.pt")
    print(f"rank {rank}: loss {losses[0]:.3f} to {losses[-1]:.3f} in {len(losses)} steps")


def train(dataset: sm.Dataset, out: Path, steps: int | None = None) -> None:
    """`out` must be a folder that all workers see."""
    out.mkdir(parents=True, exist_ok=True)
    ray.train.torch.TorchTrainer(
        train_worker,
        # Not in `datasets=`, which is for Ray Data: the loader divides the rows by itself.
        train_loop_config={"dataset": dataset, "out": out.resolve(), "steps": steps},
        scaling_config=ray.train.ScalingConfig(num_workers=2),
        run_config=ray.train.RunConfig(storage_path=str(out.resolve())),
    ).fit()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Trains on the columns of examples/data.")
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    ray.init()
    train(sm.read(arguments.data).select("id", "tokens", "score"), arguments.out)
