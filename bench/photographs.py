"""A folder of JPEG photographs like ImageNet's: 500 by 375, of about 100 kB, in classes.

They are random views of the public-domain and CC0 photographs that scikit-image carries.
"""

from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from PIL import Image

from bench import cache

COUNT, CLASSES = 8000, 20
WIDTH, HEIGHT = 500, 375
ORIGINALS = ["astronaut.png", "coffee.png", "rocket.jpg", "ihc.png", "hubble_deep_field.jpg"]
ORIGINALS += ["motorcycle_left.png", "motorcycle_right.png"]
# Half of the files have colour at a quarter of the resolution, and half at the full one.
SETTINGS = [{"quality": 97, "subsampling": 2}, {"quality": 95, "subsampling": 0}]


def load(scale: float) -> tuple[Path, int]:
    """The folder, and how many photographs it has."""
    count = max(CLASSES, round(COUNT * scale))
    folder = cache.scale_folder(scale) / "photographs"
    return cache.build_once(folder, lambda it: _write(it, count)), count


def _write(folder: Path, count: int) -> None:
    data = Path(str(distribution("scikit-image").locate_file("skimage/data")))
    originals = [Image.open(data / name).convert("RGB") for name in ORIGINALS]
    rng = np.random.default_rng(0)
    for number in range(count):
        original = originals[number % len(originals)]
        zoom = min(original.width / WIDTH, original.height / HEIGHT) * rng.uniform(0.85, 1)
        left = rng.uniform(0, original.width - WIDTH * zoom)
        top = rng.uniform(0, original.height - HEIGHT * zoom)
        box = (left, top, left + WIDTH * zoom, top + HEIGHT * zoom)
        path = folder / f"class-{number * CLASSES // count:02}" / f"{number:06}.jpg"
        path.parent.mkdir(exist_ok=True)
        view = original.resize((WIDTH, HEIGHT), Image.Resampling.LANCZOS, box)
        view.save(path, "jpeg", **SETTINGS[number % 2])
