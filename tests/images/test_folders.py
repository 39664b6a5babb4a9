"""`read_images` beside torchvision's `ImageFolder`, and `resize_images`."""

import json
import pickle

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import shardmill as sm
from tests.support import reference
from tests.support.command import failure, run
from tests.support.folders import index_of
from tests.support.pictures import of_files, opened, picture, saved, write_classes


def classes_of(dataset):
    return json.loads(dataset.schema.field("label").metadata[b"shardmill:classes"])


def test_rows_and_labels_are_those_of_image_folder(tmp_path):
    from torchvision.datasets import ImageFolder

    names = ["a/z.JPG", "a/10.jpeg", "a/2.png", "a/b/_DSC1.jpg", "a-b/x.webp", "B/x.bmp", "é/x.jpg"]
    for name in [*names, "k=v/x.jpg", "_other/x.jpg", "a/b.c/x.jpg"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        picture().save(tmp_path / name, "png" if name.endswith("JPG") else None)
    for stray in ("README.md", "a/Thumbs.db", "a/labels.csv", "index.json"):
        (tmp_path / stray).write_text("x")
    theirs = ImageFolder(tmp_path)
    for hidden in ("a/._z.jpg", ".ipynb_checkpoints/x.jpg", "__MACOSX/a/x.jpg", "notes/a.txt"):
        (tmp_path / hidden).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / hidden).write_text("x")
    ours = sm.read_images(tmp_path)
    rows = list(ours.iter_rows())
    assert [(row["path"], row["label"]) for row in rows] == theirs.samples
    assert all(row["image"] == (tmp_path / row["path"]).read_bytes() for row in rows)
    assert classes_of(ours) == theirs.classes and list(rows[0]) == ["image", "label", "path"]
    assert [ours[n] for n in range(len(ours))] == rows
    parts = pickle.loads(pickle.dumps(ours.split(3)))
    assert [part[n] for part in parts for n in range(len(part))] == rows


def test_an_empty_class_keeps_its_label_and_images_outside_the_classes_are_warned_of(tmp_path):
    write_classes(tmp_path, {"a": 1, "b": 0, "c": 1})
    for name in ("cover.jpg", "c/x.gif"):
        picture().save(tmp_path / name)
    with pytest.warns(sm.ShardmillWarning) as warned:
        dataset = pickle.loads(pickle.dumps(sm.read_images(tmp_path)))
    assert all(any(it in str(one.message) for one in warned) for it in ('"b"', "cover", "x.gif"))
    assert [row["label"] for row in dataset.iter_rows()] == [0, 2]


def test_a_flat_folder_has_no_labels_and_one_without_images_is_an_error(tmp_path):
    write_classes(tmp_path, {"a": 2, "b": 0})
    assert list(sm.read_images(tmp_path / "a", file_column="f")[1]) == ["image", "path", "f"]
    for wrong, cause in [("b", "no image"), ("none", "no image"), ("a/000.jpg", "is a file")]:
        with pytest.raises(sm.ShardmillError, match=cause):
            sm.read_images(tmp_path / wrong)
    assert "--from images" in run("head", tmp_path, status=2).stderr


def test_mds_has_an_image_encoding_and_the_names_of_the_classes(tmp_path):
    paths, out = write_classes(tmp_path), tmp_path / "out"
    for _ in range(2):
        run("convert", tmp_path, "--from", "images", "-o", out, "--overwrite", "--shuffle")
    assert index_of(out)["shards"][0]["column_encodings"] == ["jpeg", "int64", "str"]
    rows = sorted(reference.read(out), key=lambda row: row["path"])
    assert [row["image"].size for row in rows] == [Image.open(path).size for path in paths]
    assert classes_of(sm.read(out).decode_images()) == ["cat", "dog", "owl"]
    assert "3 classes from 0: cat, dog, owl" in run("info", out).stdout
    assert json.loads(run("info", out, "--json").stdout)["columns"][1]["classes"][2] == "owl"


def test_labels_of_other_classes_are_not_joined(tmp_path):
    for name, counts in {"a": {"x": 1, "y": 1}, "b": {"y": 1}, "c": {"x": 1, "y": 1}}.items():
        write_classes(tmp_path / name, counts)
        sm.read_images(tmp_path / name).write_mds(tmp_path / f"{name}.out")
    with pytest.raises(ValueError, match="other classes"):
        sm.read_images(tmp_path / "b").write_mds(tmp_path / "a.out", append=True)
    with pytest.raises(ValueError, match="other classes"):
        list(sm.read([tmp_path / "a.out", tmp_path / "b.out"]).iter_rows())
    assert sm.read_images(tmp_path / "c").write_mds(tmp_path / "a.out", append=True).rows


@pytest.mark.parametrize("flags", [[], ["--resize", "image=32"], ["--resize", "image=999"]])
@pytest.mark.parametrize("end", [0, 40, -300])
def test_a_damaged_file_fails_the_job_or_is_skipped(tmp_path, out, flags, end):
    paths = write_classes(tmp_path / "photos")
    paths[3].write_bytes(paths[3].read_bytes()[:end])
    command = ["convert", tmp_path / "photos", "--from", "images", "-o", out, *flags]
    assert all(it in failure(*command) for it in ("cat/003.jpg", "--bad-rows skip"))
    done = run(*command, "--bad-rows", "skip", "--json")
    assert "cat/003.jpg" in done.stderr
    assert json.loads(done.stdout).items() >= {"rows": 23, "skipped_rows": 1}.items()


def test_what_cannot_be_decoded_is_named_and_with_skip_left_out(tmp_path, out):
    paths = write_classes(root := tmp_path / "photos")
    (root / "cat" / "x.bmp").write_bytes(saved(picture(), "bmp"))
    paths[0].write_bytes(saved(picture(), "gif"))
    (root / "bird").mkdir()
    (root / "bird" / "README.txt").write_text("none yet")
    said = run("convert", root, "--from", "images", "-o", out, "--bad-rows", "skip").stderr
    assert all(it in said for it in ("cat/x.bmp", "it is GIF", '"bird" holds files but no image'))
    assert sm.read(out).decode_images(size=8).count() == len(paths) - 1


def test_labels_of_other_classes_are_not_mixed(tmp_path):
    for name in "ab":
        write_classes(tmp_path / name)
    (tmp_path / "b" / "cat").rename(tmp_path / "b" / "zebra")
    sources = {name: sm.read_images(tmp_path / name) for name in "ab"}
    with pytest.raises(ValueError, match='"label".*other classes'):
        mix = sm.mix(sources, weights={"a": 1, "b": 1})
        next(iter(mix.loader(batch_size=2, steps=1)))


def resized(files, **options):
    return pa.table(of_files(files).resize_images(**options))["image"].to_pylist()


@pytest.mark.parametrize("shape", [(500, 375), (100, 333), (1700, 1300)])
@pytest.mark.parametrize("format", ["jpeg", "png", "webp"])
def test_a_resized_image_is_torchvisions(shape, format):
    from torchvision.transforms.functional import resize

    file = saved(picture(*shape), format)
    (ours,) = map(opened, resized([file], size=80))
    theirs = opened(saved(resize(opened(file), 80), quality=90))
    assert (ours.format, ours.size) == ("JPEG", theirs.size)
    assert np.abs(np.asarray(ours, int) - np.asarray(theirs)).mean() < 2.5


def test_small_images_and_nulls_stay_as_they_are():
    files = [saved(picture(300, 80), "png"), None, saved(picture(20, 20))]
    assert resized(files, size=80) == files


def test_transparency_and_orientation_are_kept_and_quality_counts():
    exif, clear = Image.Exif(), picture().convert("RGBA")
    exif[0x0112] = 6
    clear.putalpha(77)
    files = [saved(picture(), exif=exif), saved(clear, "png", exif=exif)]
    turned, transparent = map(opened, resized(files, size=30))
    assert turned.getexif()[0x0112] == transparent.getexif()[0x0112] == 6
    assert transparent.getpixel((5, 5))[3] == 77
    assert len(resized(files, size=60, quality=20)[0]) < len(resized(files, size=60)[0])


def test_a_struct_is_resized_in_place_and_a_bad_row_is_named_or_skipped(tmp_path, out):
    good, path = {"bytes": saved(picture()), "path": "a.jpg"}, tmp_path / "a.parquet"
    sm.from_arrow(pa.table({"x": [good, {**good, "bytes": b"no"}, good]})).write_parquet(path)
    assert "a.parquet row 2" in failure("convert", path, "-o", out, "--resize", "x=30")
    assert "image=256" in run("convert", path, "-o", out, "--resize", "30", status=2).stderr
    with pytest.warns(sm.ShardmillWarning):
        report = sm.read(path, bad_rows="skip").resize_images("x", size=30).write_mds(out)
    rows = [(opened(row["x"]["bytes"]).size, row["x"]["path"]) for row in sm.read(out).iter_rows()]
    assert rows == [((40, 30), "a.jpg")] * 2 and report.skipped_rows == 1
