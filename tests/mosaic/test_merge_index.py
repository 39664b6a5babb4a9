"""Datasets in the folders below a root become one."""

import gzip
import json
import re

import pytest

import shardmill as sm
from tests.support import reference
from tests.support.command import failure, run
from tests.support.folders import files_of, index_of, save, shard_names
from tests.support.tables import assert_same
from tests.support.training import loader_of

FOLDERS = ["1", "2", "10", "a/w1", "b/w1"]


def part(folder, ids, column="id", **options):
    with sm.MDSWriter(out=folder, columns={column: "int"}, **options) as writer:
        for number in ids:
            writer.write({column: number})


def ids_in(folder):
    return [row["id"] for row in reference.read(folder)]


@pytest.fixture
def root(out):
    for number, folder in enumerate(FOLDERS):
        part(out / folder, [number], compression="zstd" if number == 1 else None)
    return out


def test_parts_join_by_full_path_in_numeric_order_and_twice_alike(root):
    save({"a/stats.json": b"{}", "1/notindex.json": b"["}, root)
    assert sm.merge_index(f"{root}/") is None
    merged = files_of(root)
    assert [name.rpartition("/")[0] for name in shard_names(merged)] == FOLDERS
    assert ids_in(root) == [row["id"] for row in sm.read_mds(root).iter_rows()] == [0, 1, 2, 3, 4]
    run("merge-index", root)
    assert files_of(root) == merged


def test_merged_folder_inside_another_counts_once(root):
    sm.merge_index(root / "a")
    sm.merge_index(root)
    assert ids_in(root) == [0, 1, 2, 3, 4]


def test_later_part_joins_on_the_next_merge(root):
    sm.merge_index(root)
    part(root / "3", [9])
    sm.merge_index(out=root)
    assert ids_in(root) == [0, 1, 9, 2, 3, 4]


def test_listed_parts_keep_their_order_and_count_once(root):
    listed = [f"{root}/{folder}/index.json" for folder in ["b/w1", "1", "b/w1"]]
    sm.merge_index(listed, str(root), True, 60)
    assert ids_in(root) == [4, 0]


def test_parts_of_the_original_writer_and_empty_ones_join(out):
    reference.write(out / "0", {"id": "int"}, [{"id": 7}])
    reference.write(out / "1", {"id": "int"}, [])
    part(out / "2", [8])
    sm.merge_index(out)
    assert ids_in(out) == [7, 8]


def test_types_survive_a_merge(source, corpus, out):
    for number, file in enumerate(sorted(source.iterdir())):
        sm.read_parquet(file).write_mds(out / str(number))
    sm.merge_index(out)
    assert_same(sm.read_mds(out), corpus)


def test_keep_local_false_deletes_nothing(root):
    before = files_of(root)
    sm.merge_index(str(root), keep_local=False)
    assert files_of(root).items() > before.items()


def test_nothing_to_merge_is_an_error(out):
    out.mkdir()
    assert str(out) in failure("merge-index", out)
    with pytest.raises(sm.ShardmillError):
        sm.merge_index([], out)
    assert files_of(out) == {}


@pytest.mark.parametrize("expanded", [False, True])
def test_dataset_at_the_root_is_never_replaced(out, expanded):
    part(out, [1], compression="gz" if expanded else None)
    if expanded:
        # mosaicml-streaming's reader does this to a local dataset.
        packed = out / "shard.00000.mds.gz"
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
        packed.unlink()
    part(out / "extra", [2])
    before = files_of(out)
    assert "index.json" in failure("merge-index", out)
    with pytest.raises(FileExistsError):
        sm.merge_index([out / "extra" / "index.json"], out)
    assert files_of(out) == before


@pytest.mark.parametrize(
    "spoil",
    [
        lambda folder: save({"index.json": b'{"version": 2, "shards": [{'}, folder),
        lambda folder: (part(folder, [1]), (folder / "shard.00000.mds").unlink()),
    ],
    ids=["cut index", "missing shard"],
)
def test_bad_part_is_named_and_the_old_index_stays(root, spoil):
    sm.merge_index(root)
    before = index_of(root)
    spoil(root / "bad")
    assert "bad/" in failure("merge-index", root).replace(str(root), "")
    assert index_of(root) == before


def test_parts_with_other_columns_or_without_an_index_are_warned_of(root):
    part(root / "other", [1], column="name")
    part(root / "crashed", [1], compression="zstd")
    (root / "crashed" / "index.json").unlink()
    first, second = run("merge-index", root).stderr.splitlines()
    assert "other/index.json" in first and "crashed" in second


def test_part_that_is_being_written_stops_the_merge(root):
    with sm.MDSWriter(out=root / "late", columns={"id": "int"}) as writer:
        writer.write({"id": 5})
        assert "late" in failure("merge-index", root)


def test_part_outside_the_root_is_refused(root, tmp_path):
    part(tmp_path / "elsewhere", [1])
    with pytest.raises(sm.ShardmillError, match="elsewhere"):
        sm.merge_index([f"{tmp_path}/elsewhere/index.json"], root)


@pytest.mark.parametrize("arguments", [(), (1,), ([],), ("a", True, 60, 1)], ids=str)
def test_wrong_arguments_are_a_value_error(arguments):
    with pytest.raises(ValueError):
        sm.merge_index(*arguments)


def test_remote_parts_join(root, bucket):
    run("merge-index", bucket.upload(root, "root"))
    sm.merge_index(root)
    assert json.loads(bucket.files("root")["index.json"])["shards"] == index_of(root)["shards"]


@pytest.mark.parametrize("form", ["root", "pairs", "local", "remote"])
def test_pair_gets_the_index_on_both_sides(root, s3, form):
    url = s3.upload(root, "root")
    pairs = [(f"{root}/{name}/index.json", f"{url}/{name}/index.json") for name in FOLDERS]
    local, remote = map(list, zip(*pairs, strict=True))
    listed = {"root": [], "pairs": [pairs], "local": [local], "remote": [remote]}[form]
    sm.merge_index(*listed, (str(root), url))
    assert s3.files("root") == files_of(root)
    assert ids_in(root) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("ids", [[7], [7, 8]], ids=["same size", "another size"])
@pytest.mark.parametrize("in_place", [False, True], ids=["new names", "same names"])
def test_overwritten_part_asks_for_another_merge(out, ids, in_place, tmp_path):
    for folder in "a", "b/w1":
        part(out / folder, [0], hashes=["xxh64"])
    sm.merge_index(out)
    if in_place:
        part(tmp_path / "new", ids, hashes=["xxh64"])
        save(files_of(tmp_path / "new"), out / "b/w1")
    else:
        part(out / "b/w1", ids, exist_ok=True)
    remedy = f"if {out}/b/w1 has been overwritten, run shardmill merge-index again on {out};"
    for read in sm.Dataset.iter_rows, lambda dataset: loader_of(dataset, batch_size=1):
        with pytest.raises(sm.ShardmillError, match=re.escape(remedy)):
            list(read(sm.read_mds(out)))
    assert remedy in failure("verify", out)
    run("merge-index", out)
    assert ids_in(out) == [0, *ids]


def test_missing_shard_of_a_folder_without_an_index_asks_for_no_merge(root):
    sm.merge_index(root)
    for name in "shard.00000.mds", "index.json":
        (root / "1" / name).unlink()
    said = failure("verify", root)
    assert "write the dataset again" in said and "merge-index" not in said
