"""Trains on patches of images too large to load, and starts with the first patch.

    python examples/patches.py FOLDER

The images are `.npy` arrays of height, width and three channels; a few are made if the folder is
empty. For whole-slide images, open `file.local_path()` with OpenSlide in the place of `np.load`.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import shardmill as sm

SIDE = 32


def patches(file: Any) -> Iterator[dict[str, np.ndarray]]:
    """One row of patches at a time. Only that strip of the image is in memory."""
    image = np.load(file.local_path(), mmap_mode="r")
    across = image.shape[1] // SIDE
    for top in range(0, image.shape[0] - SIDE + 1, SIDE):
        strip = image[top : top + SIDE, : across * SIDE]
        yield {"patch": strip.reshape(SIDE, across, SIDE, 3).transpose(1, 3, 0, 2)}


def train(folder: Path) -> None:
    model = torch.nn.Conv2d(3, 3, kernel_size=1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    dataset = sm.read_files(folder / "*.npy", patches)
    losses = []
    for batch in dataset.iter_batches(batch_size=64, batch_format="torch"):
        pixels = batch["patch"] / 255
        loss = torch.nn.functional.mse_loss(model(pixels), pixels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print(f"{len(losses)} steps, loss from {losses[0]:.3f} to {losses[-1]:.3f}")


def make_images(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    for number in range(3):
        np.save(folder / f"{number}.npy", random.integers(256, size=(512, 1024, 3), dtype=np.uint8))


if __name__ == "__main__":
    images = Path(sys.argv[1])
    if not any(images.glob("*.npy")):
        make_images(images)
    train(images)
