"""Photographs to batches of random crops, beside torchvision, and shrinking them, beside Pillow."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from bench import cache, photographs
from bench.checks import Check, WrongOutputError, check_count
from bench.report import Report
from bench.runner import CORES, TMPFS, Result, Runner, fastest
from bench.trials import images
from bench.worker import Reading


def run(runner: Runner, report: Report) -> None:
    folder, count = photographs.load(runner.scale)
    with tempfile.TemporaryDirectory(prefix="bench-images-", dir=TMPFS) as scratch:
        _epochs(runner, report, (folder, count), Path(scratch))
    work, check = "a folder, shrunk to 256", _resize_check(count)
    ours = runner.measure(
        "shardmill", work, partial(images.shardmill_resize, source=str(folder)), check
    )
    peer = runner.measure(
        "pillow", work, partial(images.pillow, source=str(folder)), check, processes=CORES
    )
    report.speed(work, ours, [peer])


def _epochs(runner: Runner, report: Report, photos: tuple[Path, int], scratch: Path) -> None:
    import shardmill as sm

    (folder, count), work = photos, "random crops"
    check, env = _epoch_check(count), {"LITDATA_DISABLE_VERSION_CHECK": "1"}

    def measure(tool: str, work: str, source: Path, **options: Any) -> Result:
        trial = partial(getattr(images, tool.split()[0]), source=str(source), **options)
        return runner.measure_rounds(tool, work, trial, check, env=env)

    shuffled = sm.read_images(folder).shuffle()
    shuffled.write_mds(scratch / "mds")
    shuffled.resize_images(size=images.SHORTER_SIDE).write_mds(scratch / "small")
    shuffled.write_webdataset(scratch / "tar", max_file_size=count * 5000)
    chunks = folder.with_name("photographs-litdata")
    if "litdata" in runner.tools:
        cache.build_once(chunks, partial(images.write_litdata, folder))
    with_pil = measure("torchvision with PIL", work, folder, with_pil=True)
    own = measure("torchvision with decode_image", work, folder, with_pil=False)
    best = fastest(with_pil, own)
    others = [own if best is with_pil else with_pil, measure("litdata", work, chunks)]
    others.append(measure("webdataset", work, scratch / "tar"))

    ours = measure("shardmill", f"{work} from MDS", scratch / "mds")
    report.speed(f"{work} from MDS", ours, [best, *others])
    report.figure(
        f"{work} from MDS",
        "MiB beside torch and the shards",
        ours.figure("own_mib"),
    )
    report.figure(f"{work} from MDS", "images a second", count / ours.seconds)
    from_folder = measure("shardmill", f"{work} from the folder", folder, format="images")
    report.speed(f"{work} from the folder", from_folder, [best])
    small = measure("shardmill", f"{work} from MDS at 256", scratch / "small")
    report.figure(f"{work} from MDS, shrunk to 256", "images a second", count / small.seconds)


def _epoch_check(count: int) -> Check:
    expected = [number * photographs.CLASSES // count for number in range(count)]

    def check(_: Path, readings: list[Reading]) -> None:
        labels, forms = readings[0].evidence["labels"], readings[0].evidence["forms"]
        if labels == expected or sorted(labels) != expected:
            raise WrongOutputError("the epoch is not a shuffle of the photographs")
        if list(map(list, forms)) != [["torch.uint8", 3, images.SIZE, images.SIZE]]:
            raise WrongOutputError(f"the batches have the forms {forms}")

    return check


def _resize_check(count: int) -> Check:
    def check(out: Path, _: list[Reading]) -> None:
        import shardmill as sm

        if (out / "index.json").exists():
            sizes = [row["image"].size for row in sm.read(out).iter_rows()]
        else:
            sizes = [Image.open(path).size for path in out.iterdir()]
        check_count(count, sizes.count((341, images.SHORTER_SIDE)))

    return check
