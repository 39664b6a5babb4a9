"""Which files an input stands for: braces, splits, empty files, and a job's own output."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill as sm
from tests.support.command import convert, failure, run
from tests.support.folders import files_of, save
from tests.support.servers import WebMock

pytestmark = pytest.mark.filterwarnings("error::shardmill.ShardmillWarning")


def csv_files(root, *names):
    """Each file holds its place among the names."""
    save({name: f"n\n{place}\n".encode() for place, name in enumerate(names)}, root)
    return root


def numbers(dataset):
    return [row["n"] for row in dataset.iter_rows()]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("s-{08..10}.csv", [0, 1, 2]),
        ("s-{10,08}.csv", [2, 0]),
        ("{s-09.csv,sub}", [1, 3, 4]),
        ("**/*{8,a}.csv", [0, 3]),
        ("s-{0*,*9}.csv", [0, 1]),
        ("sub/{a,b}.csv", [4]),
    ],
)
def test_braces_stand_for_ranges_and_alternatives(tmp_path, s3, pattern, expected):
    csv_files(tmp_path, "s-08.csv", "s-09.csv", "s-10.csv", "sub/a.csv", "sub/{a,b}.csv")
    for root in (tmp_path, s3.upload(tmp_path, "in")):
        assert numbers(sm.read(f"{root}/{pattern}")) == expected


def test_braces_need_no_listing_and_every_file_of_a_range(tmp_path):
    with WebMock(files_of(csv_files(tmp_path, "0.csv", "1.csv"))) as server:
        assert numbers(sm.read(f"{server.endpoint}/{{0..1}}.csv")) == [0, 1]
    assert "2.csv: no such file" in failure("head", tmp_path / "{0..2}.csv")
    assert "more than" in run("head", tmp_path / "{0..99999}{0..99999}", status=2).stderr


def test_partitions_in_braces_stay_columns(tmp_path):
    csv_files(tmp_path, "y=1/a.csv", "y=2/a.csv", "y=3/a.csv")
    assert list(sm.read(tmp_path / "y={1,3}").iter_rows()) == [{"n": 0, "y": 1}, {"n": 2, "y": 3}]


@pytest.mark.parametrize(
    "names",
    [
        ("data/train-00000-of-00001.csv", "data/test-00000-of-00001.csv"),
        ("en/train/0.csv", "en/validation/0.csv"),
        ("data/train-00000-of-00001.csv", "data/unsupervised-00000-of-00001.csv"),
        ("c4.train.csv", "c4_dev1.csv"),
        ("train/a.csv", "test/train_constraints.csv"),
        ("train.csv", "constraints_test.csv"),
    ],
)
def test_several_splits_are_named_with_a_pattern_that_picks_one(tmp_path, names):
    with pytest.warns(sm.ShardmillWarning, match=r"several splits \(train, \w+\)") as told:
        assert sm.read(csv_files(tmp_path, *names)).count() == 2
    assert numbers(sm.read(str(told[0].message).split("'")[1])) == [0]
    assert numbers(sm.read([tmp_path / name for name in names])) == [0, 1]


def test_words_that_only_contain_a_splits_name_are_none(tmp_path):
    assert sm.read(csv_files(tmp_path, "train.csv", "contest.csv", "values.csv")).count() == 3


def test_an_empty_file_that_is_named_like_data_is_reported(tmp_path):
    pq.write_table(pa.table({"n": [1]}), tmp_path / "a-0-of-2.parquet")
    (tmp_path / "marker").touch()
    assert sm.read(tmp_path).count() == 1
    (tmp_path / "a-1-of-2.parquet").touch()
    with pytest.warns(sm.ShardmillWarning, match="1 empty file, such as a-1-of-2.parquet"):
        assert sm.read(tmp_path).count() == 1


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("all.csv", []),
        ("all.parquet", []),
        ("sub/../mds", []),
        ("parts", ["--to", "csv", "--max-file-size", "1MiB"]),
    ],
)
def test_an_output_in_the_input_folder_is_not_read_again(tmp_path, name, flags):
    csv_files(tmp_path / "in", "a.csv", "sub/b.csv", "parts-2.csv")
    (tmp_path / "link").symlink_to("in")
    for source in ("in", "in", "link", "in/**/*"):
        assert (
            convert(tmp_path / source, tmp_path / "in" / name, "--overwrite", *flags)["rows"] == 3
        )


def test_python_leaves_the_output_out_when_it_writes(tmp_path, s3):
    for root in (csv_files(tmp_path, "a.csv", "b.csv"), s3.upload(tmp_path, "in")):
        sm.read(root).write_csv(f"{root}/all.csv")
        with pytest.warns(sm.ShardmillWarning, match="all.csv is the output"):
            assert sm.read(root).write_csv(f"{root}/all.csv", overwrite=True).rows == 2


def test_parts_inside_the_input_folder_can_be_resumed(tmp_path):
    options = {"max_file_size": "1MiB", "resume": True}
    sm.read(csv_files(tmp_path, "a.csv", "b.csv")).write_jsonl(
        tmp_path / "out", part=(0, 2), **options
    )
    with pytest.raises(ValueError, match="unfinished folder of parts"):
        sm.read(tmp_path).count()
    sm.read(tmp_path).write_jsonl(tmp_path / "out", part=(1, 2), **options)
    assert numbers(sm.read(tmp_path / "out")) == [0, 1]


def test_a_folder_that_really_has_braces_comes_first(tmp_path):
    csv_files(tmp_path, "a/x.csv", "b/x.csv")
    assert numbers(sm.read(tmp_path / "{a,b}/*.csv")) == [0, 1]
    assert numbers(sm.read(csv_files(tmp_path, "{a,b}/x.csv") / "{a,b}/*.csv")) == [0]
