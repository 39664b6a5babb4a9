"""An epoch of shuffled random crops with flips, and the shrinking of a folder."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from bench.worker import Worker

BATCH, SIZE, WORKERS = 64, 224, 2
SHORTER_SIDE, QUALITY = 256, 90


def shardmill(worker: Worker, *, source: str, format: Any = None) -> None:
    import torch.utils.data  # noqa: F401

    import shardmill as sm

    before = _anonymous_mib()
    with worker.timed():
        images = sm.read(source, format=format, columns=["image", "label"], threads=2)
        decoded = images.decode_images(size=SIZE, crop="random", flip=True)
        batches = decoded.loader(batch_size=BATCH, drop_last=False)
        peak = _consume(worker, ((it["image"], it["label"]) for it in batches))
    worker.reading.figures["own_mib"] = peak - before


def _anonymous_mib() -> float:
    """Mapped files are not in it."""
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) / 1024


def _consume(worker: Worker, batches: Iterable[Any]) -> float:
    """Gives the most anonymous memory at any batch."""
    labels, forms, peak = [], set(), 0.0
    for images, own in batches:
        labels += own.tolist()
        forms.add((str(images.dtype), *images.shape[1:]))
        peak = max(peak, _anonymous_mib())
    worker.reading.evidence = {"labels": labels, "forms": sorted(forms)}
    return peak


def _cropping() -> Callable[[Any], Any]:
    from torchvision.transforms import v2

    crop = [v2.RandomResizedCrop(SIZE), v2.RandomHorizontalFlip(), v2.PILToTensor()]
    return v2.Compose(crop)  # type: ignore[no-any-return]


def _decoded(file: bytes | str) -> Any:
    import torch
    from torchvision.io import decode_image

    data = file if isinstance(file, str) else torch.frombuffer(bytearray(file), dtype=torch.uint8)
    return decode_image(data, mode="RGB")


def torchvision(worker: Worker, *, source: str, with_pil: bool) -> None:
    from torch.utils.data import DataLoader
    from torchvision.datasets import ImageFolder

    options = {"transform": _cropping(), **({} if with_pil else {"loader": _decoded})}
    with worker.timed():
        folder = ImageFolder(source, **options)
        _consume(worker, DataLoader(folder, BATCH, shuffle=True, num_workers=WORKERS))


def webdataset(worker: Worker, *, source: str) -> None:
    import webdataset
    from torch.utils.data import DataLoader

    crop, shards = _cropping(), sorted(map(str, Path(source).glob("*.tar")))
    with worker.timed():
        samples = webdataset.WebDataset(shards, shardshuffle=len(shards)).shuffle(1000)
        pairs = samples.map(lambda it: (crop(_decoded(it["image.jpg"])), int(it["label.cls"])))
        _consume(worker, DataLoader(pairs, BATCH, num_workers=WORKERS))


def litdata(worker: Worker, *, source: str) -> None:
    from litdata import StreamingDataLoader, StreamingDataset

    crop = _cropping()
    with worker.timed():
        dataset = StreamingDataset(
            source,
            shuffle=True,
            drop_last=False,
            transform=lambda it: (crop(_decoded(it["image"])), it["label"]),
        )
        _consume(worker, StreamingDataLoader(dataset, batch_size=BATCH, num_workers=WORKERS))


def write_litdata(photographs: Path, folder: Path) -> None:
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    from litdata.streaming import Cache

    import shardmill as sm

    writer = Cache(str(folder), chunk_bytes=64 << 20)
    for index, row in enumerate(sm.read_images(photographs).shuffle().iter_rows()):
        writer[index] = {"image": row["image"], "label": row["label"]}
    writer.done()
    writer.merge()


def shardmill_resize(worker: Worker, *, source: str) -> None:
    import shardmill as sm

    with worker.timed():
        images = sm.read_images(source, threads=2)
        images.resize_images(size=SHORTER_SIDE, quality=QUALITY).write_mds(worker.out)


def pillow(worker: Worker, *, source: str) -> None:
    """With the same filter as shardmill's, which is cheaper than Pillow's default."""
    from PIL import Image

    worker.out.mkdir(exist_ok=True)
    with worker.timed():
        for path in worker.share(sorted(Path(source).glob("*/*.jpg"))):
            with Image.open(path) as image:
                width, height = (side * SHORTER_SIDE // min(image.size) for side in image.size)
                image.draft("RGB", (width, height))
                small = image.resize((width, height), Image.Resampling.BILINEAR)
                small.save(worker.out / path.name, quality=QUALITY)
