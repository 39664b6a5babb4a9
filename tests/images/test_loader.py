"""Decoded images in the loader: its order, its length, and crops that follow from the row."""

import itertools
import pickle

import numpy as np
import pyarrow as pa
import pytest

import shardmill as sm
from tests.support.pictures import write_classes

HOW = {"size": 16, "crop": "random", "flip": True}


@pytest.fixture(params=["folder", "mds", "parquet", "indexed", "mix"])
def loader(request, tmp_path):
    write_classes(tmp_path / "photos")
    dataset = sm.read_images(tmp_path / "photos")
    if request.param == "parquet":
        dataset.write_parquet(tmp_path / "a.parquet")
        dataset = sm.read(tmp_path / "a.parquet")
    elif request.param == "indexed":
        dataset = dataset.filter("label >= 0").indexed()
    elif request.param != "folder":
        dataset.write_mds(tmp_path / "mds", shard_size="8KiB")
        dataset = sm.read(tmp_path / "mds")
    dataset = pickle.loads(pickle.dumps(dataset.decode_images(**HOW)))
    if request.param == "mix":
        return lambda **how: sm.mix({"a": dataset}, weights={"a": 1}).loader(steps=3, **how)
    return dataset.loader


def crops(batches):
    pairs = (zip(batch["path"], batch["image"], strict=True) for batch in batches)
    return {path: np.asarray(image).tobytes() for path, image in itertools.chain(*pairs)}


def test_crops_depend_on_the_seed_the_epoch_and_the_row_alone(loader):
    whole = loader(batch_size=8)
    first, second = crops(whole), crops(whole)
    assert len(first) == 24 == 8 * len(whole) and first.keys() == second.keys()
    for other in (second, crops(loader(batch_size=8, seed=1))):
        assert not set(first.values()) & set(other.values())
    ranks = [loader(batch_size=2, rank=rank, world_size=4) for rank in range(4)]
    assert crops(itertools.chain(*ranks)) == first
    assert crops(loader(batch_size=8, shuffle=False)) == first

    stopped, resumed = loader(batch_size=8), loader(batch_size=8)
    stopped.set_epoch(1)
    before = crops(itertools.islice(stopped, 1))
    resumed.load_state_dict(stopped.state_dict())
    assert before | crops(resumed) == second


def test_decoding_keeps_the_order_and_a_folder_is_shuffled_fully(tmp_path):
    paths = write_classes(tmp_path, {name: 6 for name in "abcdefgh"})
    plain = sm.read_images(tmp_path)
    decoded = plain.decode_images(**HOW)
    loader = decoded.loader(batch_size=12, rank=1, world_size=2)
    numbers = loader.rows_at(0)
    batch = next(iter(loader))
    assert batch["path"] == [str(paths[number]) for number in numbers]
    assert batch["path"] == next(iter(plain.loader(batch_size=12, rank=1, world_size=2)))["path"]
    assert batch["label"].tolist() == [number // 6 for number in numbers]
    assert len(set(batch["label"].tolist())) > 4 and len(decoded) == 48
    assert np.array_equal(np.ravel(decoded[numbers[3]]["image"]), batch["image"][3].ravel())


@pytest.mark.parametrize("is_last", [True, False])
def test_a_streamed_dataset_has_new_crops_in_each_epoch_and_resumes(tmp_path, out, is_last):
    write_classes(tmp_path / "photos")
    sm.read_images(tmp_path / "photos").write_webdataset(out)
    dataset = sm.read(out, columns=["image", "path"]).decode_images(**HOW)
    dataset = dataset if is_last else dataset.map_batches(lambda it: it, batch_format="arrow")
    whole, stopped, resumed = (dataset.loader(batch_size=4) for _ in range(3))
    first, second = crops(whole), crops(whole)
    assert len(first) == 24 and not set(first.values()) & set(second.values())
    before = crops(itertools.islice(stopped, 2))
    resumed.load_state_dict(stopped.state_dict())
    assert before | crops(resumed) == first


def test_an_index_after_random_crops_is_warned_of(tmp_path):
    write_classes(tmp_path)
    dataset = sm.read_images(tmp_path).decode_images(**HOW).filter("label > 0")
    with pytest.warns(sm.ShardmillWarning, match="same crops"):
        dataset.indexed().loader(batch_size=4)


def test_a_damaged_image_is_named_wherever_it_is_stored(tmp_path):
    paths = write_classes(tmp_path / "photos")
    paths[10].write_bytes(paths[10].read_bytes()[:-300])
    stored = sm.from_arrow(pa.table({"image": [path.read_bytes() for path in paths]}))
    stored.write_mds(tmp_path / "mds")
    stored.write_webdataset(tmp_path / "tar")
    for dataset, place in [
        (sm.read_images(tmp_path / "photos"), "dog/001.jpg.*row 10"),
        (sm.read(tmp_path / "mds"), "shard.00000.mds sample 10"),
        (sm.read(tmp_path / "tar"), 'part-000000.tar.*"000000010"'),
    ]:
        with pytest.raises(ValueError, match=f"{place}.*cut short"):
            list(dataset.decode_images(**HOW).loader(batch_size=4))


def test_a_folder_in_a_bucket_gives_the_same_batches(s3, tmp_path):
    write_classes(tmp_path / "photos")
    places = [tmp_path / "photos", s3.upload(tmp_path / "photos", "photos")]
    local, remote = (
        list(crops(sm.read_images(it).decode_images(**HOW).loader(batch_size=8)).values())
        for it in places
    )
    assert local == remote and len(local) == 24
