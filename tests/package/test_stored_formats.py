"""What an earlier release has stored stays readable. Never rewrite these fixtures."""

import datetime as dt
import json
import os
import pickle
import shutil
from decimal import Decimal

import pyarrow as pa
import pytest

import shardmill as sm
from tests.support.command import failure, run
from tests.support.folders import files_of, index_of, save, shards_of
from tests.support.paths import FIXTURES
from tests.support.tables import assert_same

VERSION_1 = FIXTURES / "v1"
ROWS = pa.table(
    {
        "flag": [True, False],
        "price": [Decimal("1.10"), Decimal("-2.25")],
        "at": pa.array(
            [dt.datetime(2024, 2, 29), dt.datetime(1969, 1, 1)], pa.timestamp("us", "UTC")
        ),
        "tokens": pa.array([[1, 2], []], pa.list_(pa.int32())),
        "note": ["é", None],
    }
)


def test_version_1_dataset_keeps_its_types():
    assert_same(sm.read_mds(VERSION_1 / "dataset"), ROWS)
    run("verify", VERSION_1 / "dataset")


@pytest.mark.parametrize("job", ["unfinished", "unfinished-cluster"])
def test_version_1_job_is_recognised_and_cleaned(source, out, job):
    shutil.copytree(VERSION_1 / job, out)
    assert "unfinished work of another job" in failure("convert", source, "-o", out, "--resume")
    run("clean", out)
    assert files_of(out) == {}


@pytest.mark.parametrize(("folder", "generation"), [("parts", 1), ("unfinished-parts", 2)])
def test_version_1_parts_are_recognised_and_replaced(out, folder, generation):
    shutil.copytree(VERSION_1 / folder, out)
    sm.from_arrow(ROWS).write_jsonl(out, max_file_size="1MiB", overwrite=True)
    assert list(files_of(out)) == ["_SUCCESS", f"part-000000-{generation}.jsonl"]


def test_version_1_unfinished_parts_are_not_read_and_clean_puts_the_old_ones_back(source, out):
    shutil.copytree(VERSION_1 / "unfinished-parts", out)
    assert "unfinished" in failure("head", out)
    flags = ("--to", "csv", "--max-file-size", "1MiB", "--resume")
    assert "--overwrite" in failure("convert", source, "-o", out, *flags)
    run("clean", out)
    assert files_of(out) == files_of(VERSION_1 / "parts")


def test_version_1_parts_are_not_cleaned_once_the_old_ones_are_going(out):
    (shutil.copytree(VERSION_1 / "unfinished-parts", out) / "part-000000.csv").unlink()
    before = files_of(out)
    assert "--overwrite" in failure("clean", out)
    assert files_of(out) == before


@pytest.fixture
def restore(s3):
    """Puts a job's fixture where it was made: its identity holds its input's URL and ETags."""

    def restore(fixture, folder="in"):
        for name, data in files_of(fixture / "in").items():
            s3.proxy.put(f"fixture/{folder}/{name}", data)
        return sm.read(s3.proxy.url(f"fixture/{folder}")), s3.upload(fixture / "out", "out")

    return restore


@pytest.mark.parametrize(("job", "rows"), [("local", 250), ("cluster", 300)])
def test_job_that_the_first_release_left_unfinished_resumes(restore, executor, s3, job, rows):
    dataset, out = restore(VERSION_1 / f"resumable-{job}")
    executor.TASK_BYTES = 2000
    how = {"shard_size": 1500, "executor": "ray" if job == "cluster" else "local"}
    dataset = dataset.limit(rows) if job == "local" else dataset
    report = dataset.write_mds(out, resume=True, **how)
    assert 0 < report.resumed_rows < report.rows == rows
    dataset.write_mds(s3.url("unbroken"), **how)
    assert shards_of(s3.files("out")) == shards_of(s3.files("unbroken"))
    assert dataset.write_mds(out, resume=True, **how).resumed_rows == rows


def test_job_that_the_first_release_finished_is_not_done_again(restore):
    dataset, out = restore(VERSION_1 / "resumable-finished")
    assert dataset.write_mds(out, shard_size=1500, resume=True).resumed_rows == 300


def doubled(dataset):
    def double(batch):
        return {name: values.repeat(2) for name, values in batch.items()}

    return dataset.map_batches(double, batch_size=40, version="1")


def write_part(dataset, out, index):
    return doubled(dataset).write_jsonl(out, max_file_size=4096, part=(index, 2))


def append_doubled(dataset, out):
    return doubled(dataset).write_mds(out, shard_size=4000, append=True, resume=True)


def test_version_1_job_array_goes_on_inside_a_part_and_a_batch(restore, s3):
    dataset, out = restore(VERSION_1 / "resumable-array")
    assert "part 1" in failure("info", out)
    assert write_part(dataset, out, 1).resumed_rows > 0
    for index in 0, 1:
        write_part(dataset, s3.url("unbroken"), index)
    assert s3.files("out") == s3.files("unbroken")


def test_version_1_append_goes_on_and_an_earlier_one_is_remembered(restore):
    dataset, out = restore(VERSION_1 / "resumable-append")
    assert append_doubled(dataset, out).resumed_rows > 0
    assert append_doubled(dataset.limit(2), out).resumed_rows == 606
    expected = [doubled(dataset.limit(rows)) for rows in (1, 2, 300)]
    assert_same(sm.read(out), pa.concat_tables(map(pa.table, expected)))


def test_version_1_job_and_pickle_keep_their_version_of_a_delta_table(restore):
    dataset, out = restore(VERSION_1 / "resumable-delta", "delta")
    assert dataset.count() == 10
    pickled = pickle.loads((VERSION_1 / "resumable-delta" / "dataset.pickle").read_bytes())
    with pytest.warns(sm.ShardmillWarning, match="goes on with version 1"):
        assert dataset.write_mds(out, shard_size=1500, resume=True).resumed_rows > 0
    for rows in (pickled, sm.read(out)):
        assert pa.table(rows)["id"].to_pylist() == list(range(1, 300, 2))


def test_version_1_job_remembers_a_value_that_did_not_fit_its_struct(restore):
    dataset, out = restore(VERSION_1 / "resumable-nested", "nested")
    assert dataset.write_mds(out, part=(1, 2), compression="zstd").rows == 12_002
    assert sm.read(out).schema.field("m").type == pa.json_()


def test_parts_of_a_later_version_ask_for_an_upgrade(out):
    save({"_SUCCESS": b'{"shardmill": 2}'}, out)
    with pytest.raises(sm.ShardmillError, match="upgrade"):
        sm.from_arrow(ROWS).write_jsonl(out, max_file_size="1MiB", overwrite=True)


def test_dataset_of_a_later_version_asks_for_an_upgrade(out):
    index = index_of(shutil.copytree(VERSION_1 / "dataset", out))
    index["shardmill"]["version"] = 2
    (out / "index.json").write_text(json.dumps(index))
    with pytest.raises(sm.ShardmillError, match="upgrade"):
        sm.read_mds(out)


def recipe(dataset):
    chosen = dataset.with_columns(key="id % 250").filter("id > 3").sample(0.9, seed=1)
    return chosen.distinct("key").sample(0.9, key="id").pack(7, method="best_fit").shuffle(2)


def packed(dataset, stop_at=None):
    def check(batch):
        if stop_at in batch["tokens"]:
            raise OSError("stopped")
        return {"tokens": batch["tokens"].repeat(60, axis=0)}

    return dataset.pack(7).map_batches(check, batch_size=5, version="1")


def test_version_1_scratch_files_are_read_and_operators_give_the_same_rows(restore):
    fixture = VERSION_1 / "resumable-operators"
    dataset, out = restore(fixture, "tokens")
    assert recipe(dataset).write_mds(out, part=(1, 2)).missing_parts == ()
    pickled = pickle.loads((fixture / "dataset.pickle").read_bytes())
    for rows in (sm.read(out), pickled, recipe(dataset)):
        assert pa.table(rows).to_pylist() == json.loads((fixture / "rows.json").read_text())


def test_version_1_job_goes_on_among_packed_rows(restore):
    dataset, out = restore(VERSION_1 / "resumable-packed", "tokens")
    how = {"shard_size": 100_000, "compression": "zstd", "resume": True}
    assert packed(dataset).write_mds(out, **how).resumed_rows > 0
    assert pa.table(sm.read(out)).to_pylist() == pa.table(packed(dataset)).to_pylist()


def test_version_1_megatron_part_is_joined_with_a_new_one(restore, s3):
    dataset, out = restore(VERSION_1 / "resumable-megatron", "tokens")
    dataset.select("tokens").write_megatron(f"{out}/corpus", part=(1, 2))
    dataset.select("tokens").write_megatron(s3.url("unbroken/corpus"))
    assert s3.files("unbroken").items() < s3.files("out").items()


def unchanged(batch):
    return batch


@pytest.fixture
def counted(tmp_path, monkeypatch):
    """Plans over a copy of the fixture's files, at the path and the time that its index knows."""
    if not os.path.exists("/proc/self/cwd"):
        pytest.skip("an index names its files by their absolute paths")
    shutil.copytree(VERSION_1 / "indexed", tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")
    for file in (tmp_path / "copy" / "data").iterdir():
        os.utime(file, (0, 0))
    rows = sm.read("/proc/self/cwd/data")
    return {
        "odd": rows.filter("id % 2 = 1").indexed("index"),
        "some": rows.sample(0.5).map_batches(unchanged, version="1").indexed("index"),
    }


def test_version_1_index_is_not_counted_again(counted, tmp_path):
    assert len(counted["odd"]) == 30
    assert files_of(tmp_path / "copy" / "index") == files_of(VERSION_1 / "indexed" / "index")


def test_version_1_checkpoints_of_an_index_and_of_a_mix_go_on_with_the_same_rows(counted):
    saved = json.loads((VERSION_1 / "indexed" / "loaders.json").read_text())
    phases = [(0, {"odd": 0.7, "some": 0.3}), (40, {"odd": 1 / 3, "some": 2 / 3})]
    options = {"batch_size": 4, "lanes": 3, "rank": 1, "world_size": 2, "batch_format": "numpy"}
    for name, loader in {
        "odd": counted["odd"].loader(**options),
        "some": counted["some"].loader(**options),
        "mix": sm.mix(counted, weights=phases).loader(steps=14, **options),
    }.items():
        loader.load_state_dict(saved[name]["state"])
        assert [batch["id"].tolist() for batch in loader] == saved[name]["rest"]
