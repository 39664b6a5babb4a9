"""`MDSWriter` encodes values as the original does, and refuses those that would change."""

import collections

import numpy as np
import pytest
from PIL import Image

import shardmill as sm
from shardmill._batches.values import decoder
from tests.support import reference
from tests.support.folders import files_of, shards_of
from tests.support.mds_values import GRID, PICTURE, VALUES, comparable


def write(out, encoding, values):
    with sm.MDSWriter(out=out, columns={"x": encoding}) as writer:
        for value in values:
            writer.write({"x": value})
    return out


def assert_as_original(tmp_path, encoding, values):
    from streaming.base.format.mds.encodings import mds_decode, mds_encode

    theirs = reference.write(tmp_path / "theirs", {"x": encoding}, [{"x": x} for x in values])
    ours = write(tmp_path / "ours", encoding, values)
    assert shards_of(files_of(ours)) == shards_of(files_of(theirs))
    if decode := decoder(encoding, unpickle=True):
        for cell in (mds_encode(encoding, value) for value in values):
            assert comparable(decode(cell)) == comparable(mds_decode(encoding, cell))


@pytest.mark.parametrize("encoding", VALUES)
def test_values_are_encoded_and_decoded_as_the_original_does(tmp_path, encoding):
    assert_as_original(tmp_path, encoding, VALUES[encoding])


@pytest.fixture
def photo(tmp_path):
    PICTURE.save(tmp_path / "photo.jpg", quality=31)
    return tmp_path / "photo.jpg"


@pytest.mark.parametrize("encoding", ["jpeg_array", "jpegarray"])
def test_jpeg_files_are_joined_as_the_original_does(tmp_path, photo, encoding):
    assert_as_original(tmp_path, encoding, [[photo.read_bytes(), bytearray(photo.read_bytes())]])


def test_jpeg_is_stored_as_its_file_unless_it_was_edited(out, photo):
    with Image.open(photo) as opened, Image.open(photo) as loaded, Image.open(photo) as edited:
        loaded.load()
        edited.paste("white", (0, 0, 24, 16))
        write(out, "jpeg", [opened, loaded, edited])
    assert (out / "shard.00000.mds").read_bytes().count(photo.read_bytes()) == 2
    assert reference.read(out)[2]["x"].getpixel((5, 5)) == (255, 255, 255)


def test_lost_palette_is_warned_of(out):
    with pytest.warns(UserWarning, match="palette"):
        write(out, "pil", [PICTURE.convert("P")])


def test_torch_scalars_are_numbers(tmp_path):
    import torch

    assert_as_original(tmp_path / "whole", "int32", [torch.tensor(-3)])
    assert_as_original(tmp_path / "fraction", "float32", [torch.tensor(0.1)])


@pytest.mark.parametrize("encoding", ["ndarray", "ndarray:int32"])
def test_empty_and_big_endian_arrays_keep_their_values(out, encoding):
    write(out, encoding, [np.array([], np.int32), np.array([1, 2], ">i4")])
    assert reference.plain(reference.read(out)) == [{"x": []}, {"x": [1, 2]}]


def assert_refused(out, encoding, value, builtin):
    with pytest.raises(builtin, match='^row 2, column "x": ') as caught:
        write(out, encoding, [VALUES[encoding][0], value])
    assert isinstance(caught.value, sm.ShardmillError)
    assert files_of(out) == {}


@pytest.mark.parametrize(
    ("encoding", "value", "builtin"),
    [
        ("str", 1, AttributeError),
        ("str", None, AttributeError),
        ("str", "\ud800", ValueError),
        ("bytes", "text", AttributeError),
        ("int", 1.0, AttributeError),
        ("int", 2**63, OverflowError),
        ("int", b"short", KeyError),
        ("uint8", 300, OverflowError),
        ("uint64", -1, OverflowError),
        ("int8", -129, OverflowError),
        ("int32", None, TypeError),
        ("int32", "many", ValueError),
        ("int32", float("nan"), ValueError),
        ("str_decimal", 1.5, AttributeError),
        ("json", {1}, TypeError),
        ("png", GRID, AttributeError),
        ("list[png]", PICTURE, AttributeError),
        ("ndarray", [1], AttributeError),
        ("ndarray", np.array([True]), ValueError),
        ("ndarray:int32", np.int32(1), ValueError),
        ("ndarray:int32", GRID.astype(np.int64), ValueError),
        ("ndarray:int32:2,3", GRID.T, ValueError),
    ],
    ids=lambda part: part if isinstance(part, str) and part.isascii() else "",
)
def test_bad_value_raises_what_the_original_raises(out, tmp_path, encoding, value, builtin):
    with pytest.raises(builtin):
        reference.write(tmp_path / "theirs", {"x": encoding}, [{"x": value}])
    assert_refused(out, encoding, value, builtin)


@pytest.mark.parametrize(
    ("encoding", "value"),
    [
        ("int32", 1.5),
        ("uint8", np.int64(300)),
        ("uint32", np.int32(-1)),
        ("int64", np.datetime64(1, "ns")),
        ("float16", 70_000.0),
        ("float32", 1e39),
        ("float32", 2**24 + 1),
        ("float32", None),
        ("float64", np.int64(2**53 + 1)),
        ("str", b"\xff"),
        ("json", b"not json"),
        ("ndarray:int32", GRID.tobytes()),
        ("ndarray:int32", np.ma.masked_equal(GRID, 1)),
    ],
    ids=repr,
)
def test_value_that_the_original_would_spoil_is_refused(out, encoding, value):
    assert_refused(out, encoding, value, ValueError)


def test_sample_may_be_any_mapping_and_must_hold_every_column(out):
    with sm.MDSWriter(out=out, columns={"a": "int", "b": "str"}) as writer:
        writer.write({"a": 1, "b": "x", "extra": object()})
        with pytest.raises(KeyError, match='^row 2, column "b"'):
            writer.write({"a": 2})
        writer.write(collections.defaultdict(str, a=3))
    assert reference.read(out) == [{"a": 1, "b": "x"}, {"a": 3, "b": ""}]


@pytest.mark.parametrize("encoding", ["pil", "png", "list[png]", "jpeg_array", "ndarray"])
def test_damaged_cell_is_refused(encoding):
    for cell in (b"", b"\xff" * 16, b"\xff\xff\0\0\xff\xff\0\0\1\0\0\0L"):
        with pytest.raises(sm.ShardmillError, match="not a valid"):
            decoder(encoding)(cell)
