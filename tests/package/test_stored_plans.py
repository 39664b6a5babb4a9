"""Pickles and jobs that name the path of their input stay usable. Never rewrite these fixtures."""

import io
import json
import os
import pickle
import shutil
from pathlib import Path

import pytest
from PIL import Image

import shardmill as sm
from tests.support.command import run
from tests.support.folders import files_of
from tests.support.paths import FIXTURES

PLANS = FIXTURES / "v1" / "plans"
# The one absolute path that every machine can give to a copy.
HOME = Path("/proc/self/cwd")
EXPECTED = json.loads((PLANS / "expected.json").read_text())


@pytest.fixture(autouse=True)
def copy(tmp_path, monkeypatch):
    """The files at the path, and with the time, at which they were listed."""
    if not HOME.exists():
        pytest.skip("a pickle and a job name their files by their absolute paths")
    shutil.copytree(PLANS, tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")
    for file in Path().rglob("*"):
        os.utime(file, (0, 0))


def load(name):
    return pickle.loads((PLANS / f"{name}.pickle").read_bytes())


def plain(value):
    """An image stands for its size, which no change of an encoder moves."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(Image.open(io.BytesIO(value)).size) if isinstance(value, bytes) else value


def rows_of(dataset):
    return [{name: plain(value) for name, value in row.items()} for row in dataset.iter_rows()]


def ids_of(loader):
    return [batch["id"].tolist() for batch in loader]


@pytest.mark.parametrize("name", EXPECTED["datasets"])
def test_version_1_pickle_of_an_operator_gives_the_same_rows(name):
    assert rows_of(load(name)) == EXPECTED["datasets"][name]


@pytest.mark.parametrize("name", EXPECTED["loaders"])
def test_version_1_pickle_of_a_loader_goes_on_with_the_same_rows(name):
    assert ids_of(load(name)) == EXPECTED["loaders"][name]


def test_version_1_pickle_of_a_mix_gives_the_same_rows():
    assert ids_of(load("mix").loader(batch_size=2, steps=4)) == EXPECTED["mix"]


def tokens():
    return sm.read(HOME / "data").select("text").tokenize(HOME / "tokenizer.json")


def test_version_1_megatron_job_that_is_done_is_not_done_again():
    before = files_of(Path("megatron"))
    report = tokens().write_megatron(HOME / "megatron" / "corpus", resume=True)
    assert report.resumed_rows == report.rows == 12
    assert files_of(Path("megatron")) == before


def write_part(index):
    shuffled = tokens().shuffle(scratch_dir=HOME / "scratch")
    return shuffled.write_mds(HOME / "unfinished", part=(index, 2))


def test_version_1_job_with_a_tokenizer_goes_on_and_removes_its_scratch_folder():
    assert write_part(1).missing_parts == ()
    assert rows_of(sm.read("unfinished")) == rows_of(tokens().shuffle())
    assert files_of(Path("scratch")) == {}


def test_version_1_job_is_cleaned_with_its_scratch_folder():
    assert files_of(Path("scratch"))
    run("clean", "unfinished")
    assert files_of(Path("scratch")) == files_of(Path("unfinished")) == {}


def test_version_1_labels_keep_their_classes():
    label = sm.read("labelled").schema.field("label")
    assert json.loads(label.metadata[b"shardmill:classes"]) == ["blue", "red"]
    assert "2 classes from 0: blue, red" in run("info", "labelled").stdout
