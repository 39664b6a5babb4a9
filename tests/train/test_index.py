"""`indexed()`: what is counted and when, and that the loader then treats any plan like MDS."""

import gzip
import json
import os
import pickle
import random
import subprocess
import sys
import tarfile
from io import BytesIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
import pyarrow.parquet as pq
import pytest

import shardmill as sm
from tests.support import models
from tests.support.command import run, wait_until
from tests.support.training import (
    as_jsonl,
    as_mds,
    as_parquet,
    flat,
    global_batches,
    ids,
    loader_of,
    numbered,
    on_ranks,
    state_after,
)

ROWS = 600


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDMILL_CACHE_DIR", str(tmp_path / "cache"))


def as_zst(table, folder):
    as_jsonl(table, folder, 1)
    with pa.output_stream(folder.with_suffix(".jsonl.zst")) as file:
        file.write((folder / "0.jsonl").read_bytes())
    return sm.read(folder.with_suffix(".jsonl.zst"))


def as_csv(table, folder):
    folder.mkdir()
    for part in range(3):
        with gzip.open(folder / f"{part}.csv.gz", "wb") as file:
            csv.write_csv(table.slice(part * 200, 200), file)
    return sm.read(folder)


def as_tar(table, folder):
    folder.mkdir()
    with tarfile.open(folder / "0.tar", "w") as tar:
        for row in table.to_pylist():
            member = tarfile.TarInfo(f"{row['id']}.txt")
            member.size = len(row["text"])
            tar.addfile(member, BytesIO(row["text"].encode()))
    return sm.read(folder).with_columns(id='cast("__key__" as bigint)', text="txt")


def twice(batch):
    return {name: np.repeat(values, 2) for name, values in batch.items()}


class Pairs:
    """Gives every second row, and so has state across batches."""

    def __init__(self):
        self.seen = 0

    def __call__(self, batch):
        kept = (np.arange(len(batch["id"])) + self.seen) % 2 == 0
        self.seen += len(kept)
        return {"id": batch["id"][kept]}

    def flush(self):
        return {"id": np.array([-self.seen])}


SOURCES = [as_jsonl, as_zst, as_csv, as_tar, as_parquet, as_mds]
STEPS = {
    "nothing": lambda rows: rows,
    "filter": lambda rows: rows.filter("id % 3 = 0 or id > 500"),
    "expression": lambda rows: rows.filter(pc.field("id") >= 130),
    "sample": lambda rows: rows.sample(0.6, seed=3),
    "sample by key": lambda rows: rows.sample(0.6, key="id"),
    "columns": lambda rows: rows.with_columns(id="id + 1"),
    "function": lambda rows: rows.map_batches(twice, batch_size=70, version="1"),
    "window": lambda rows: rows.skip(17).limit(400),
    "shuffle": lambda rows: rows.shuffle(5),
    "distinct": lambda rows: rows.distinct("id"),
}


def all_ids(dataset):
    return [row["id"] for row in dataset.iter_rows()]


@pytest.mark.parametrize("seed", range(30))
def test_any_plan_has_its_own_rows_by_number_and_in_an_elastic_loader(tmp_path, seed):
    choice = random.Random(seed)
    plan = SOURCES[seed % len(SOURCES)](numbered(ROWS), tmp_path / "data").select("id", "text")
    for step in [list(STEPS)[seed % len(STEPS)], *choice.sample(list(STEPS), choice.randrange(3))]:
        plan = STEPS[step](plan)
    expected, dataset = all_ids(plan), plan.indexed()
    assert len(dataset) == dataset.count() == len(expected)
    assert all_ids(dataset) == dataset.take(range(len(expected)))["id"].to_pylist() == expected
    assert sorted(flat(flat(on_ranks(dataset, 3, drop_last=False)))) == sorted(expected)

    unbroken = ids(loader_of(dataset, batch_size=12))
    _, state = state_after(loader_of(dataset, batch_size=6, rank=1, world_size=2), 3)
    assert len(json.dumps(state)) < 1024
    resumed = on_ranks(pickle.loads(pickle.dumps(dataset)), 3, state, batch_size=4)
    assert global_batches(resumed) == [sorted(batch) for batch in unbroken[3:]]


def test_a_delta_table_with_a_filter_and_a_users_reader_have_indexes(tmp_path):
    from deltalake import write_deltalake

    for first in (0, 100):
        write_deltalake(tmp_path / "table", numbered(100, first), mode="append")
    table = sm.read(tmp_path / "table").filter("id % 2 = 1").indexed()
    assert sorted(flat(ids(loader_of(table, drop_last=False)))) == list(range(1, 200, 2))

    as_jsonl(numbered(ROWS), tmp_path / "lines")
    read = sm.read_files(
        tmp_path / "lines",
        lambda file: pa.Table.from_pylist(list(map(json.loads, file))),
        version="1",
    )
    assert read.indexed()[-1]["id"] == ROWS - 1


def test_a_class_starts_afresh_with_each_chunk_wherever_its_rows_are_read(tmp_path):
    table = pa.table({"id": range(9), "text": ["x" * (8 << 20)] * 9})
    dataset = as_jsonl(table, tmp_path / "data", 9).map_batches(Pairs, version="1").indexed()
    expected = [0, 2, -4, 4, 6, -4, 8, -1]
    assert all_ids(dataset) == dataset.take(range(len(dataset)))["id"].to_pylist() == expected


@pytest.mark.parametrize("method", ["concat", "best_fit"])
def test_packed_rows_are_those_of_a_conversion(source, tmp_path, method):
    packed = sm.read(source).filter("id % 5 > 0").tokenize(models.folder("gpt2"))
    packed = packed.pack(64, method=method)
    dataset = packed.indexed()
    assert dataset.take(range(len(dataset))) == pa.table(packed).combine_chunks().to_batches()[0]
    loader = loader_of(dataset, batch_size=8)
    expected = dataset.take(loader.rows_at(0))["tokens"].to_pylist()
    assert next(iter(loader))["tokens"].tolist() == expected


def test_operators_that_keep_the_rows_need_no_index_and_run_on_the_batch(source, tmp_path):
    plain = sm.read(source)
    tokens = plain.tokenize(models.folder("gpt2")).with_columns(n="id * 2")
    assert ids(loader_of(tokens)) == ids(loader_of(plain))
    assert tokens[7] == next(tokens.skip(7).iter_rows())
    tokens.indexed(tmp_path / "index")
    assert not (tmp_path / "index").exists()


def test_a_large_compressed_file_is_cut_and_mixes_like_many(tmp_path):
    noise = np.random.default_rng(0)
    with pa.output_stream(tmp_path / "a.jsonl.zst") as file:
        for row in range(4000):
            file.write(f'{{"id": {row}, "text": "{noise.bytes(36_000).hex()}"}}\n'.encode())
    dataset = sm.read(tmp_path / "a.jsonl.zst").filter("id % 4 > 0").select("id").indexed()
    assert dataset[2999] == {"id": 3999}
    cached = tmp_path / "cache" / "pieces-v1"
    assert len(list(cached.glob("[0-9a-f]*"))) == 1
    batches = ids(loader_of(dataset, batch_size=250))
    assert len(list(cached.glob("[0-9a-f]*"))) == 3
    assert sorted(flat(batches)) == [row for row in range(4000) if row % 4]
    assert len({row // 200 for row in batches[0]}) == 20


class Calls(list):
    def counted(self, dataset):
        def note(batch):
            self.extend(batch["id"].tolist())
            return batch

        return dataset.map_batches(note, batch_size=40, version="1")

    def taken(self):
        seen, self[:] = sorted(self), []
        return seen


def test_only_new_and_changed_files_are_counted_again(tmp_path):
    calls, folder = Calls(), tmp_path / "data"
    assert len(calls.counted(as_jsonl(numbered(ROWS), folder)).indexed()) == ROWS
    assert calls.taken() == list(range(ROWS))
    (folder / "0a.jsonl").write_text('{"id": 1000, "text": "new"}\n')
    (folder / "2.jsonl").write_text('{"id": 2000, "text": "changed"}\n')
    dataset = calls.counted(sm.read(folder)).indexed()
    assert (len(dataset), len(loader_of(dataset, batch_size=1))) == (452, 452)
    assert calls.taken() == [1000, 2000]


def test_a_resumed_loader_computes_no_file_that_it_has_left_behind(tmp_path):
    calls = Calls()
    dataset = calls.counted(as_jsonl(numbered(ROWS), tmp_path / "data", 60)).indexed()
    _, state = state_after(loader_of(dataset, lanes=1, batch_size=40), 14)
    list(loader_of(dataset))
    calls.taken()
    rest = on_ranks(dataset, 1, state, lanes=1, batch_size=40, cache_dir=tmp_path / "empty")
    assert calls.taken() == sorted(flat(flat(rest)))


def test_a_limit_stops_the_count(tmp_path):
    as_jsonl(numbered(ROWS), tmp_path / "data")
    with open(tmp_path / "data" / "4.jsonl", "w") as large:
        large.write(f'{{"id": 0, "text": "{"x" * (1 << 20)}"}}\n' * 40 + "{broken\n")
    assert len(sm.read(tmp_path / "data").limit(200).indexed()) == 200


def test_a_filters_index_reads_only_the_columns_that_it_tests(tmp_path):
    file = tmp_path / "a.parquet"
    pq.write_table(numbered(ROWS), file)
    text = pq.read_metadata(file).row_group(0).column(1)
    with open(file, "r+b") as damaged:
        damaged.seek(text.dictionary_page_offset)
        damaged.write(b"\xff" * text.total_compressed_size)
    dataset = sm.read(file).filter("id % 2 = 0").indexed()
    assert len(dataset) == ROWS / 2 and dataset.select("id")[1] == {"id": 2}
    with pytest.raises(ValueError, match=r"a\.parquet"):
        dataset[0]


COUNT = """
import sys, time, shardmill as sm
def note(batch):
    with open(sys.argv[3], "a") as log:
        log.write(f"{len(batch['id'])}\\n")
    time.sleep(float(sys.argv[4]))
    return batch
print(len(sm.read(sys.argv[1]).map_batches(note, version="1").indexed(sys.argv[2])))
"""


@pytest.mark.parametrize("place", ["one machine", "shared folder", "bucket"])
def test_ranks_that_ask_together_count_once(tmp_path, s3, place):
    as_jsonl(numbered(ROWS), tmp_path / "data")
    path = s3.url("index") if place == "bucket" else tmp_path / "index"

    def rank(number):
        cache = tmp_path / f"cache-{0 if place == 'one machine' else number}"
        line = [sys.executable, "-c", COUNT, tmp_path / "data", path, tmp_path / "log", "0.3"]
        env = {**os.environ, "SHARDMILL_CACHE_DIR": str(cache)}
        return subprocess.Popen(line, env=env, stdout=subprocess.PIPE, text=True)

    ranks = [rank(number) for number in range(4)]
    assert [rank.communicate()[0] for rank in ranks] == [f"{ROWS}\n"] * 4
    assert sum(map(int, (tmp_path / "log").read_text().split())) == ROWS
    (name,) = s3.names("index") if place == "bucket" else os.listdir(path)
    assert name.startswith("_index-")


def test_a_killed_count_does_not_hold_up_the_next(tmp_path):
    as_jsonl(numbered(ROWS), tmp_path / "data")
    line = [sys.executable, "-c", COUNT, tmp_path / "data", tmp_path / "index", tmp_path / "log"]
    with subprocess.Popen([*line, "600"], stderr=subprocess.PIPE) as first:
        wait_until((tmp_path / "log").exists, first)
        first.kill()
    assert subprocess.run([*line, "0"], stdout=subprocess.PIPE, timeout=40).stdout == b"600\n"


@pytest.mark.parametrize("change", [slice(1, None), [0, 0, *range(149)]])
def test_a_chunk_that_gives_another_count_is_an_error(tmp_path, change):
    kept = [slice(None)]
    rows = as_jsonl(numbered(ROWS), tmp_path / "data")
    dataset = rows.map_batches(lambda batch: {"id": batch["id"][kept[0]]}, version="1").indexed()
    kept[0] = change
    with pytest.raises(
        ValueError, match=r"\d\.jsonl: it gives 1.. rows where its index counts 150"
    ):
        list(loader_of(dataset))


def test_functions_of_one_version_are_not_served_each_others_rows(tmp_path):
    rows = as_jsonl(numbered(ROWS), tmp_path / "data")

    def shifted(by):
        return rows.map_batches(lambda batch: {"id": batch["id"] + by}, version="1").indexed()

    negated = rows.map_batches(lambda batch: {"id": -batch["id"]}, version="1").indexed()
    assert [it[1]["id"] for it in (shifted(1), shifted(2), negated)] == [2, 3, -1]

    class Shift:
        def __init__(self, by):
            self.settings = {"by": by}

        def __call__(self, batch):
            return {"id": batch["id"] + self.settings["by"]}

    assert [rows.map_batches(Shift(n), version="1").indexed()[0]["id"] for n in (1, 2)] == [1, 2]
    below = [rows.filter(lambda it, n=n: it["id"] < n, version="1") for n in (150, 300, 150)]
    below.append(rows.filter(lambda it: it["id"] % 2 == 0, version="1"))
    assert [len(plan.indexed()) for plan in below] == [150, 300, 150, 300]
    assert len(rows.filter(lambda it: it["id"] % 3 == 0, version="1").indexed()) == 200


def test_all_readers_of_json_share_one_index_and_one_numbering(tmp_path):
    lines = [{"id": n, "tokens": [n, 1], "meta": {"lang": "en"}} for n in range(20)]
    lines[3]["meta"], lines[5]["tokens"] = {"lang": {"odd": 1}}, ["bad"]
    for number in range(300):
        own = lines if number == 1 else lines[:1]
        (tmp_path / f"{number:03}.jsonl").write_text("".join(f"{json.dumps(it)}\n" for it in own))
    skipping = sm.read(tmp_path / "*.jsonl", bad_rows="skip").indexed(tmp_path / "index")
    clean = sm.read(tmp_path / "2*.jsonl")
    for dataset in (
        skipping.select("id", "tokens"),
        clean.filter("meta.lang = 'en'").indexed(tmp_path / "index"),
        clean.filter(lambda it: it["id"] >= 0, version="1").indexed(tmp_path / "index"),
    ):
        expected, loader = all_ids(dataset), loader_of(dataset, shuffle=False)
        assert [row["id"] for row in dataset] == flat(ids(loader)) == expected
        assert dataset.take(range(len(dataset)))["id"].to_pylist() == expected
    assert len(list(loader_of(clean.pack(4).indexed(tmp_path / "index"), batch_size=1))) == 50
    assert len(os.listdir(tmp_path / "index")) == 4


def test_other_files_of_an_index_have_no_bearing_on_the_columns(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"id": 1}\n{"id": null}\n')
    (tmp_path / "b.jsonl").write_text('{"id": 1}\n')
    for name, kind in [("a", list), ("b", np.ndarray)]:
        (batch,) = loader_of(sm.read(tmp_path / f"{name}.jsonl").indexed(), shuffle=False)
        assert type(batch["id"]) is kind


def test_what_cannot_be_repeated_is_refused_with_a_remedy(tmp_path):
    rows = as_jsonl(numbered(ROWS), tmp_path / "data")
    with pytest.raises(ValueError, match="only if twice gives the same rows .* version="):
        rows.map_batches(twice).indexed()
    with pytest.raises(ValueError, match="read from files"):
        sm.from_arrow(numbered(3)).indexed()
    with pytest.raises(sm.ShardmillError, match=r"path= of indexed\(\)"):
        rows.indexed(tmp_path / "data" / "0.jsonl")
    with pytest.raises(ValueError, match=r"indexed\(\)"):
        loader_of(rows.indexed().filter("id > 3"), rank=0, world_size=2)


def test_a_checkpoint_holds_for_a_copy_and_not_for_another_filter(tmp_path):
    def even(folder, condition="id % 2 = 0"):
        return as_jsonl(numbered(ROWS), tmp_path / folder).filter(condition).indexed()

    _, state = state_after(loader_of(even("a")), 2)
    assert on_ranks(even("b").select("id"), 1, state) == [ids(loader_of(even("a")))[2:]]
    with pytest.raises(ValueError, match="another dataset"):
        on_ranks(even("a", "id % 2 = 1"), 1, state)


def test_a_damaged_index_is_counted_again_and_a_later_one_is_refused(tmp_path):
    import xxhash

    rows = as_jsonl(numbered(ROWS), tmp_path / "data")
    rows.indexed(tmp_path / "data")
    (file,) = (tmp_path / "data").glob("_index-*")
    file.write_bytes(file.read_bytes().replace(b":150", b":151"))
    assert len(sm.read(tmp_path / "data").indexed(tmp_path / "data")) == ROWS
    file.write_text(f"shardmill 2 {xxhash.xxh3_64_hexdigest(b'{}', seed=2)}\n{{}}")
    with pytest.raises(ValueError, match="later shardmill"):
        rows.indexed(tmp_path / "data")


@pytest.mark.parametrize("store", [as_jsonl, as_parquet, as_mds])
def test_numbers_with_a_null_are_lists_in_every_batch(tmp_path, store):
    table = numbered(ROWS).append_column("score", pa.array([None, *range(1, ROWS)]))
    dataset = store(table, tmp_path / "data").filter("id < 500").indexed()
    kinds = {(type(batch["id"]), type(batch["score"])) for batch in loader_of(dataset)}
    assert kinds == {(np.ndarray, list)}


def test_the_command_builds_the_index_that_python_reads(tmp_path):
    as_jsonl(numbered(ROWS), tmp_path / "data")
    flags = tmp_path / "data", "--where", "id % 3 = 0"
    report = json.loads(run("index", *flags, "-o", tmp_path / "index", "--json").stdout)
    assert report == {"rows": 200, "chunks": 4, "counted_chunks": 4}
    assert "0 of them counted now" in run("index", *flags, "-o", tmp_path / "index").stdout
    before = {file: file.stat().st_mtime_ns for file in (tmp_path / "index").iterdir()}
    assert len(sm.read(tmp_path / "data").filter("id % 3 = 0").indexed(tmp_path / "index")) == 200
    assert {file: file.stat().st_mtime_ns for file in (tmp_path / "index").iterdir()} == before

    shown = run("head", *flags, "--index", tmp_path / "index", "--skip", 198, "--json").stdout
    assert [json.loads(line)["id"] for line in shown.splitlines()] == [594, 597]
    assert "-o or --index" in run("index", *flags, "-o", flags[0] / "0.jsonl", status=2).stderr


def test_fewer_columns_and_another_reader_find_the_same_index(tmp_path):
    as_csv(numbered(ROWS).append_column("score", pa.array([0.5] * ROWS)), tmp_path / "data")
    run("index", tmp_path / "data", "--where", "id > 9", "-o", tmp_path / "index")
    (file,) = (tmp_path / "index").iterdir()
    written, rows = file.stat().st_mtime_ns, sm.read_csv(tmp_path / "data")
    for plan in (rows.filter("id > 9").select("text"), rows.select("id").filter("id > 9")):
        assert len(plan.indexed(tmp_path / "index")) == ROWS - 10
    assert [it.stat().st_mtime_ns for it in (tmp_path / "index").iterdir()] == [written]


def test_an_index_is_built_on_ray(ray_cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("shardmill._ray.executor.TASK_BYTES", 1000)
    driver = os.getpid()

    def elsewhere(batch):
        assert os.getpid() != driver
        return {"id": batch["id"][::2]}

    rows = as_jsonl(numbered(ROWS), tmp_path / "data").map_batches(elsewhere, version="1")
    assert len(loader_of(rows.indexed(tmp_path / "index", executor="ray"), batch_size=1)) == 300
