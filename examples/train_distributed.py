"""Trains a small model on any number of processes, and goes on from its checkpoint if it has one.

    torchrun --nproc-per-node 2 examples/train_distributed.py examples/data out/checkpoint.pt

Stop it, and start it again with one or three processes: the global batches stay the same.
"""

import argparse
import json
import os
from pathlib import Path

import torch
import torch.distributed as dist

import shardmill as sm

GLOBAL_BATCH = 48
SAVE_EVERY = 10


def featurize(batch: dict) -> dict:
    counts = [torch.bincount(tokens, minlength=10) for tokens in batch["tokens"]]
    return {"id": batch["id"], "x": torch.stack(counts).float(), "y": batch["score"].float()}


def save(path: Path, state: dict) -> None:
    """A kill at any moment leaves a whole checkpoint."""
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(state, path.with_suffix(".new"))
    path.with_suffix(".new").replace(path)


def train(data: str, checkpoint: Path, epochs: int) -> None:
    dataset = sm.read(data).select("id", "tokens", "score")
    batch_size = GLOBAL_BATCH // int(os.environ["WORLD_SIZE"])
    loader = dataset.loader(batch_size=batch_size, seed=7, transform=featurize)

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(10, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    step = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        loader.load_state_dict(saved["loader"])
        step = saved["step"]

    while loader.state_dict()["epoch"] < epochs:
        for batch in loader:
            loss = torch.nn.functional.mse_loss(model(batch["x"]).squeeze(1), batch["y"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            if step % SAVE_EVERY == 0 and dist.get_rank() == 0:
                state = {"model": model.state_dict(), "loader": loader.state_dict(), "step": step}
                save(checkpoint, state)
            record = {"step": step, "loss": loss.item(), "rows": batch["id"].tolist()}
            print(json.dumps(record), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Trains on the columns of examples/data.")
    parser.add_argument("data")
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--epochs", type=int, default=20)
    train(**vars(parser.parse_args()))
