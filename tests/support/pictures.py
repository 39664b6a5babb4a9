"""Image files that are made on the spot, and what PIL makes of them."""

import io

import numpy as np
import pyarrow as pa
from PIL import Image

import shardmill as sm


def picture(width=120, height=90, seed=0):
    """Smooth colours with some grain, as a photograph has."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC), float)
    return Image.fromarray((smooth + rng.normal(0, 6, smooth.shape)).clip(0, 255).astype(np.uint8))


def saved(image, format="jpeg", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def opened(file):
    return Image.open(io.BytesIO(file))


def of_files(files):
    return sm.from_arrow(pa.table({"image": pa.array(files, pa.binary())}))


def tensors(dataset):
    return np.concatenate([batch["image"] for batch in dataset.iter_batches()])


def write_classes(root, counts=None):
    """Gives the files' paths, in the order of their rows."""
    paths = []
    for name, count in (counts or {"cat": 9, "dog": 8, "owl": 7}).items():
        (root / name).mkdir(parents=True)
        for number in range(count):
            paths.append(root / name / f"{number:03}.jpg")
            paths[-1].write_bytes(saved(picture(60 + 7 * number, 90, len(paths))))
    return paths
