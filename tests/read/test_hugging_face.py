"""Folders and objects of the real `datasets` library."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import shardmill as sm
from tests.support import reference
from tests.support.command import convert, failure

pytestmark = pytest.mark.filterwarnings("error::shardmill.ShardmillWarning")


@pytest.fixture
def datasets(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    import datasets

    return datasets


@pytest.fixture
def texts(datasets):
    return datasets.Dataset.from_dict({"id": list(range(9)), "text": list("abcdefghi")})


def jpeg(width):
    file = io.BytesIO()
    Image.new("RGB", (width, 4)).save(file, "JPEG")
    return file.getvalue()


def test_a_saved_folder_gives_only_the_files_that_its_state_names(datasets, texts, tmp_path, s3):
    texts.save_to_disk(tmp_path, num_shards=3)
    datasets.load_from_disk(tmp_path).map(lambda row: {"text": "changed"}).shuffle(seed=0)
    assert len(list(tmp_path.glob("cache-*.arrow"))) == 2
    for source in (tmp_path, tmp_path / "*.arrow", s3.upload(tmp_path, "saved")):
        assert list(sm.read(source).iter_rows()) == texts.to_list()
    (tmp_path / "state.json").rename(tmp_path / ".state")
    with pytest.warns(sm.ShardmillWarning, match="has cached"):
        assert sm.read(tmp_path).count() == 9
    (tmp_path / ".state").rename(tmp_path / "state.json")
    (tmp_path / "data-00001-of-00003.arrow").unlink()
    assert "00001-of-00003.arrow is missing" in failure("head", tmp_path)


def test_saved_splits_are_named_and_each_can_be_read(datasets, texts, tmp_path):
    splits = datasets.DatasetDict(train=texts, test=texts.select([0]))
    splits.save_to_disk(tmp_path)
    datasets.load_from_disk(tmp_path).map(lambda row: {"id": 0})
    with pytest.warns(sm.ShardmillWarning, match=r"several splits \(train, test\)"):
        assert sm.read(tmp_path).count() == 10
    assert sm.read(tmp_path / "train").count() == 9
    with pytest.raises(ValueError, match=r'source\["train"\]'):
        sm.from_arrow(splits)


def test_from_arrow_gives_the_rows_that_the_dataset_shows(texts):
    chosen = texts.filter(lambda row: row["id"] % 2).shuffle(seed=1).with_format("numpy")
    for source in (texts, chosen, texts.select([]), chosen.to_iterable_dataset()):
        dataset = sm.from_arrow(source)
        for _ in range(2):
            assert list(dataset.iter_rows()) == reference.plain(source)
        assert dataset.schema.names == ["id", "text"]
    with pytest.raises(ValueError, match="transform"):
        sm.from_arrow(texts.with_transform(lambda batch: batch))


def test_lists_of_images_become_lists_of_files_and_keep_their_paths(datasets, tmp_path, out):
    images = [{"bytes": jpeg(5), "path": "a.jpg"}, {"bytes": jpeg(6), "path": None}]
    features = datasets.Features({"images": datasets.List(datasets.Image())})
    source = datasets.Dataset.from_dict({"images": [images, [], images[1:]]}, features)
    sm.from_arrow(source).write_mds(out, encodings={"images": "list[jpeg]"})
    for rows in (reference.read(out), list(sm.read(out).iter_rows())):
        assert [[image.width for image in row["images"]] for row in rows] == [[5, 6], [], [6]]
        assert [row["images.path"] for row in rows] == [["a.jpg", None], [], [None]]


@pytest.mark.parametrize("in_list", [False, True])
def test_images_that_are_only_paths_are_not_called_null(tmp_path, out, in_list):
    images = [{"bytes": jpeg(4), "path": None}, {"bytes": None, "path": "/data/b.jpg"}]
    pq.write_table(
        pa.table({"image": [[it] for it in images] if in_list else images}), tmp_path / "a.parquet"
    )
    flags = ["--encoding", "image=list[jpeg]"] if in_list else []
    message = failure("convert", tmp_path / "a.parquet", "-o", out, *flags)
    assert 'row 2, column "image": it holds only the path "/data/b.jpg"' in message
    convert(tmp_path / "a.parquet", out, "--encoding", "image=json")
    assert "/data/b.jpg" in json.dumps(reference.read(out)[1])


def test_an_iterable_without_features_may_vary_in_its_keys_and_types(datasets, out):
    rows = [{"m": {"ab"[n % 2]: n}, "late": "x" if n > 120 else None} for n in range(150)]
    with pytest.warns(sm.ShardmillWarning, match='"late" holds nulls'):
        sm.from_arrow(datasets.IterableDataset.from_generator(lambda: iter(rows))).write_mds(out)
    assert list(sm.read(out).iter_rows())[-1] == {"m": {"a": None, "b": 149}, "late": "x"}


def test_the_notes_of_a_saved_dataset_without_rows_are_no_rows(texts, tmp_path):
    texts.select([]).save_to_disk(tmp_path / "empty")
    assert "with files in it" in failure("head", tmp_path / "empty")
