"""Trains a small model on a 60/30/10 mix of raw text, filtered, tokenised and packed online.

    python examples/train_mix.py prepare out/run
    torchrun --nproc-per-node 2 examples/train_mix.py train out/run

Stop it, and start it again with three processes or one: the global batches stay the same.
"""

import argparse
import json
import os
import zlib
from pathlib import Path

import torch
import torch.distributed as dist

import shardmill as sm

WEIGHTS = {"web": 0.6, "code": 0.3, "books": 0.1}
LENGTH = 32
GLOBAL_BATCH = 12
SAVE_EVERY = 10
# The model is a toy, so it folds the vocabulary into this many classes.
CLASSES = 512


def prepare(folder: Path) -> None:
    """Makes three sources of JSONL.zst from the sample data."""
    sample = sm.read(Path(__file__).parent / "data").select("id", "text", "score")
    for number, name in enumerate(WEIGHTS):
        sample.filter(f"id % 3 = {number}").write_jsonl(folder / name / "0.jsonl.zst")


def source(folder: Path, name: str, tokenizer: str) -> sm.Dataset:
    documents = sm.read(folder / name).filter("length(text) >= 40")
    return documents.tokenize(tokenizer).pack(LENGTH).indexed(folder / "index")


def save(path: Path, state: dict) -> None:
    """A kill at any moment leaves a whole checkpoint."""
    torch.save(state, path.with_suffix(".new"))
    path.with_suffix(".new").replace(path)


def train(folder: Path, tokenizer: str, steps: int) -> None:
    mix = sm.mix({name: source(folder, name, tokenizer) for name in WEIGHTS}, weights=WEIGHTS)
    batch_size = GLOBAL_BATCH // int(os.environ["WORLD_SIZE"])
    loader = mix.loader(batch_size=batch_size, steps=steps, seed=7, transform=sm.causal_lm)

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Embedding(CLASSES, CLASSES))
    optimizer = torch.optim.SGD(model.parameters(), lr=20)
    checkpoint, step = folder / "checkpoint.pt", 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        loader.load_state_dict(saved["loader"])
        step = saved["step"]

    for batch in loader if step < steps else []:
        labels = batch["labels"][:, 1:]
        logits = model(batch["input_ids"][:, :-1] % CLASSES).transpose(1, 2)
        loss = torch.nn.functional.cross_entropy(logits, labels.where(labels < 0, labels % CLASSES))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step += 1
        if step % SAVE_EVERY == 0 and dist.get_rank() == 0:
            state = {"model": model.state_dict(), "loader": loader.state_dict(), "step": step}
            save(checkpoint, state)
        rows = [zlib.crc32(row.numpy()) for row in batch["input_ids"]]
        print(json.dumps({"step": step, "loss": loss.item(), "rows": rows}), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Trains on a mix of three sources of raw text.")
    parser.add_argument("action", choices=["prepare", "train"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tokenizer", default="openai-community/gpt2")
    parser.add_argument("--steps", type=int, default=2000)
    arguments = parser.parse_args()
    if arguments.action == "prepare":
        prepare(arguments.folder)
    else:
        train(arguments.folder, arguments.tokenizer, arguments.steps)
