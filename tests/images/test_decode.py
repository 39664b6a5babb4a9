"""`decode_images` beside PIL and torchvision."""

import struct
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import shardmill as sm
from tests.support import reference
from tests.support.pictures import of_files, opened, picture, saved, tensors

RGB = picture(301, 203)
GREY = RGB.convert("L")
RGBA = Image.merge("RGBA", [*RGB.split(), GREY])
JPEG = saved(RGB)
TURNED = Image.Exif()
TURNED[0x0112] = 6
KINDS = {
    **{f"subsampling {n}": saved(RGB, subsampling=n) for n in range(3)},
    "progressive": saved(RGB, progressive=True),
    "restart markers": saved(RGB, restart_marker_blocks=3),
    "grey jpeg": saved(GREY),
    "grey progressive": saved(GREY, progressive=True),
    "cmyk": saved(RGB.convert("CMYK")),
    "cmyk with black": saved(Image.merge("CMYK", RGBA.split())),
    "rgb jpeg": saved(RGB, keep_rgb=True),
    "turned": saved(RGB, exif=TURNED),
    "bytes after the end": JPEG + bytes(99),
    "bytes before the end": JPEG[:-2] + bytes(9) + JPEG[-2:],
    "bytes between headers": JPEG[:20] + b"\1\2\3\4\5" + JPEG[20:],
    "two pictures": saved(RGB, "mpo", save_all=True, append_images=[GREY]),
    **{f"png {mode}": saved(RGBA.convert(mode), "png") for mode in ("RGB", "RGBA", "L", "LA", "1")},
    "palette": saved(RGB.convert("P"), "png"),
    "palette with alpha": saved(RGB.convert("P"), "png", transparency=3),
    "animated png": saved(RGB, "png", save_all=True, append_images=[RGB.rotate(9)]),
    "webp": saved(RGB, "webp"),
    "lossless webp": saved(RGBA, "webp", lossless=True),
    "webp with alpha": saved(RGBA, "webp", exact=True),
    "animated webp": saved(RGB, "webp", save_all=True, append_images=[GREY]),
}


def expected(image, size, crop):
    from torchvision.transforms import functional as tv

    image = image.convert("RGB")
    image = tv.center_crop(tv.resize(image, size), size) if crop else tv.resize(image, [size, size])
    return np.asarray(image).transpose(2, 0, 1)


def assert_close(ours, theirs, mean=1.0):
    difference = np.abs(ours.astype(int) - theirs)
    assert difference.mean() < mean and np.percentile(difference, 99) <= 8 * mean


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("size", "mean"), [(224, 1), (100, 1), (23, 2)])
@pytest.mark.parametrize("crop", ["center", None])
def test_every_kind_of_file_comes_out_as_pil_has_it(kind, size, mean, crop):
    (ours,) = tensors(of_files([KINDS[kind]]).decode_images(size=size, crop=crop))
    assert ours.dtype == np.uint8 and ours.shape == (3, size, size)
    assert_close(ours, expected(opened(KINDS[kind]), size, crop), mean)


@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (900, 3), (90, 400), (2001, 1499)])
def test_any_shape_is_cropped_as_by_torchvision(shape):
    file = saved(picture(*shape), subsampling=0)
    (ours,) = tensors(of_files([file]).decode_images(size=64))
    assert_close(ours, expected(opened(file), 64, "center"), 2)


def test_sixteen_bits_are_scaled_to_eight():
    deep = Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257)
    files = [saved(deep, "png"), saved(GREY, "png")]
    assert np.array_equal(*tensors(of_files(files).decode_images()))


def test_random_crops_and_flips_have_torchvisions_distribution():
    import torch
    from scipy.stats import ks_2samp
    from torchvision.transforms import RandomResizedCrop

    width, height, rows = 256, 160, 1500
    x, y = np.meshgrid(np.arange(width, dtype=np.uint8), np.arange(height, dtype=np.uint8))
    ruler = Image.fromarray(np.dstack([x, y, x]))
    decoded = of_files([saved(ruler, "png")] * rows).decode_images(
        size=96, crop="random", flip=True
    )
    across, down = (found := tensors(decoded).astype(int))[:, 0, 0], found[:, 1, :, 0]
    ours = [down.min(1), across.min(1), np.ptp(down, axis=1) + 1, np.ptp(across, axis=1) + 1]
    torch.manual_seed(0)
    boxes = [RandomResizedCrop.get_params(ruler, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(rows)]
    for own, theirs in zip(ours, np.array(boxes).T, strict=True):
        assert ks_2samp(own, theirs).statistic < 0.07
    assert 0.45 < (across[:, 0] > across[:, -1]).mean() < 0.55


def test_a_jpegs_random_crop_is_that_of_the_whole_image():
    files = [JPEG, saved(opened(JPEG), "png")]
    part, whole = (tensors(of_files([it] * 60).decode_images(crop="random")) for it in files)
    for ours, theirs in zip(part, whole, strict=True):
        assert_close(ours, theirs)


def test_hugging_faces_structs_and_raw_pixels_are_decoded(tmp_path):
    media = pa.table({"image": [{"bytes": KINDS["png RGB"], "path": "a.png"}]})
    reference.write(tmp_path, {"image": "pil"}, [{"image": RGB}])
    for dataset in (sm.from_arrow(media), sm.read(tmp_path)):
        assert_close(tensors(dataset.decode_images())[0], expected(RGB, 224, "center"))
    (batch,) = sm.read(tmp_path).decode_images().loader(batch_size=1)
    assert batch["image"].shape == (1, 3, 224, 224)


def bomb(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    png = KINDS["png RGB"]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


FRAME = JPEG.index(b"\xff\xc0") + 5
BAD = {
    **{f"cut {it}": (KINDS[it][:-900], "damaged") for it in ("progressive", "png RGB", "webp")},
    "cut jpeg": (JPEG[:-900], "cut short"),
    "a hole": (JPEG[:700] + JPEG[-200:], "damaged"),
    "a changed byte": (KINDS["png L"][:99] + b"!" + KINDS["png L"][100:], "damaged"),
    "only a header": (JPEG[:99], "damaged"),
    "text": (b"<html>", "no image"),
    "empty": (b"", "empty"),
    "null": (None, "null"),
    "gif": (saved(RGB, "gif"), "GIF"),
    "a huge png": (bomb(2**30), "limit is 134217728"),
    "a huge jpeg": (JPEG[:FRAME] + b"\xf0\0\xf0\0" + JPEG[FRAME + 4 :], "limit is 134217728"),
}


@pytest.mark.parametrize(("file", "cause"), BAD.values(), ids=list(BAD))
def test_a_bad_image_is_an_error_with_its_file_and_row_or_is_skipped(tmp_path, out, file, cause):
    pq.write_table(pa.table({"image": [JPEG] * 40 + [file, JPEG]}), path := tmp_path / "a.parquet")
    decoded = sm.read(path).decode_images(crop="random")
    for read in (tensors, lambda it: list(it.loader(batch_size=6)), lambda it: it[40]):
        with pytest.raises(ValueError, match=f"a.parquet row 41.*{cause}.*bad_rows"):
            read(decoded)
    with pytest.warns(sm.ShardmillWarning, match=cause):
        report = sm.read(path, bad_rows="skip").decode_images().write_mds(out)
    assert (report.rows, report.skipped_rows) == (41, 1)


@pytest.mark.filterwarnings("ignore::shardmill.ShardmillWarning")
def test_skipped_images_are_missing_for_every_consumer(tmp_path):
    files = [b"junk" if row in (1, 2) else JPEG for row in range(10)]
    pq.write_table(pa.table({"id": range(10), "image": files}), path := tmp_path / "a.parquet")
    decoded, kept = sm.read(path, bad_rows="skip").decode_images(size=8), [0, *range(3, 10)]
    indexed = decoded.indexed()
    assert [indexed[row]["id"] for row in range(len(indexed))] == kept
    loader = decoded.skip(4).loader(batch_size=1, shuffle=False)
    assert [int(batch["id"]) for batch in loader] == kept[4:]


def test_a_very_wide_image_is_refused_before_it_is_resized():
    from PIL import Image

    wide = of_files([saved(Image.new("L", (10_000_000, 1)), "png")])
    with pytest.raises(ValueError, match="65535 a side"):
        wide.decode_images(crop=None).count()


def test_tiny_files_are_decoded_in_batches_that_stay_small():
    decoded = of_files([saved(picture(8, 8))] * 300).decode_images()
    assert max(batch["image"].nbytes for batch in decoded.iter_batches()) < 4 << 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"column": "id"}, "holds int64"),
        ({"column": "photo"}, "no column"),
        ({"size": 0}, "size"),
        ({"size": 10**5}, "8192"),
        ({"crop": "centre"}, "center"),
    ],
)
def test_wrong_arguments_are_named(source, options, message):
    with pytest.raises(ValueError, match=message):
        sm.read(source).decode_images(**options).count()
