"""Which rows `pack`, `sample`, `distinct` and `shuffle` give, also past the memory budget."""

import json
import random
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill as sm
from tests.support.command import convert, run


def column(dataset, name="id"):
    return pa.table(dataset)[name].to_pylist()


@pytest.fixture(scope="module")
def documents():
    rng, ids = random.Random(0), iter(range(1, 10**9))
    tokens = [[next(ids) for _ in range(int(rng.lognormvariate(3, 1.2)))] for _ in range(3000)]
    return pa.table({"tokens": tokens, "loss_mask": [[id % 2 for id in it] for it in tokens]})


def test_concat_keeps_order_lengths_and_mask_and_reports_the_rest(documents, out):
    dataset, all = sm.from_arrow(documents).pack(128), list(chain(*documents["tokens"].to_pylist()))
    rows = pa.table(dataset).to_pylist()
    assert list(chain(*(row["tokens"] for row in rows))) == all[: len(all) // 128 * 128]
    starts = {it[0] for it in documents["tokens"].to_pylist() if it}
    for row in rows:
        assert row["loss_mask"] == [id % 2 for id in row["tokens"]] and sum(row["lengths"]) == 128
        edges = [at for at, id in enumerate(row["tokens"]) if at and id in starts]
        assert list(np.cumsum(row["lengths"])[:-1]) == edges
    report = dataset.write_mds(out)
    assert (report.tokens, report.dropped_tokens) == (128 * len(rows), len(all) % 128)
    assert report.steps == ({"name": "pack", "rows_in": 3000, "rows_out": len(rows)},)
    padded = column(sm.from_arrow(documents).pack(128, pad=-1), "tokens")
    assert list(chain(*padded)) == all + [-1] * (-len(all) % 128)


def test_best_fit_loses_no_token_and_cuts_only_long_documents(documents, out):
    dataset, parts = sm.from_arrow(documents).pack(128, method="best_fit"), []
    for row in dataset.iter_rows():
        *own, padding = np.split(row["tokens"], np.cumsum(row["lengths"]))
        assert not padding.any()
        parts += [list(part) for part in own]
    whole = documents["tokens"].to_pylist()
    assert sorted(parts) == [it[at : at + 128] for it in whole for at in range(0, len(it), 128)]
    report = dataset.write_mds(out)
    assert report.tokens - report.padded_tokens == sum(map(len, whole))
    assert report.padded_tokens < 0.005 * report.tokens


@pytest.mark.parametrize("key", [None, "id"])
def test_a_sample_and_its_rest_are_the_whole(source, key):
    dataset = sm.read(source)
    taken, rest = (column(dataset.sample(0.25, key=key, rest=rest)) for rest in (False, True))
    assert 240 < len(taken) < 360 and sorted(taken + rest) == column(dataset)
    assert taken != column(dataset.sample(0.25, key=key, seed=1))


def test_a_sample_by_key_depends_on_the_key_alone():
    def taken(values, kind):
        return column(sm.from_arrow(pa.table({"id": pa.array(values, kind)})).sample(0.1, key="id"))

    few = taken(range(100), pa.int8())
    assert few == [it for it in taken(range(500)[::-1], pa.float64())[::-1] if it < 100] != []


def test_distinct_tells_apart_all_that_differs():
    pairs = [("a", "bc"), ("ab", "c"), ("", None), (None, ""), (None, None)] * 2
    nested = [[[1], [2]], [[1, 2]], [], None, [None]] * 2
    a, b = zip(*pairs, strict=True)
    dataset = sm.from_arrow(pa.table({"id": range(10), "a": a, "b": b, "l": nested}))
    assert column(dataset.distinct("a", "b")) == column(dataset.distinct("l")) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("is_repeatable", [True, False])
def test_distinct_keeps_the_first_of_more_keys_than_fit(tmp_path, is_repeatable):
    keys = np.random.default_rng(0).integers(0, 500_000, 700_000)
    table = pa.table({"id": np.arange(len(keys)), "key": keys})
    pq.write_table(table, tmp_path / "a.parquet")
    budget, scratch = {"memory": "16MiB"}, tmp_path / "scratch"
    rows = sm.read(tmp_path, **budget) if is_repeatable else sm.from_arrow(table, **budget)
    found = column(rows.distinct("key", scratch_dir=scratch))
    assert found == np.sort(np.unique(keys, return_index=True)[1]).tolist()
    assert list(scratch.iterdir()) == []


def test_a_shuffle_past_the_budget_is_uniform_and_the_same(tmp_path):
    rows = 200_000
    pq.write_table(
        pa.table({"id": np.arange(rows), "text": ["x" * 200] * rows}), tmp_path / "a.parquet"
    )
    scratch = tmp_path / "scratch"
    order = column(sm.read(tmp_path, memory="16MiB").shuffle(7, scratch_dir=scratch))
    assert sorted(order) == list(range(rows)) and list(scratch.iterdir()) == []
    assert order == column(sm.read(tmp_path).shuffle(7)) != column(sm.read(tmp_path).shuffle(8))
    counts, _, _ = np.histogram2d(np.arange(rows), order, bins=10)
    assert ((counts - rows / 100) ** 2 / (rows / 100)).sum() < 140


def test_a_shuffle_merges_more_runs_than_it_may_open_at_once(tmp_path):
    def rows(**options):
        wide = pa.array([bytes(10_000)] * 100)
        batches = (pa.record_batch({"id": range(at, at + 100), "x": wide}) for at in starts)
        schema = pa.schema({"id": pa.int64(), "x": pa.binary()})
        return sm.from_arrow(pa.RecordBatchReader.from_batches(schema, batches), **options)

    starts = range(0, 60_000, 100)
    shuffled = rows(memory="16MiB").shuffle(scratch_dir=tmp_path)
    batches = shuffled.iter_batches(batch_format="arrow")
    order = [id for batch in batches for id in batch["id"].to_pylist()]
    assert order == column(rows().select("id").shuffle())


def test_flags_apply_in_their_own_order_and_each_step_is_counted(source, out):
    flags = "--limit", 3, "--skip", 2, "--select", "id", "--distinct", "k", "--where", "k > 0"
    flags += "--with", "k=id % 10"
    shown = run("head", source, "--json", *flags).stdout
    assert [json.loads(line) for line in shown.splitlines()] == [{"id": 3}, {"id": 4}, {"id": 5}]
    assert "2. filter(k > 0)" in run("convert", source, "-o", out, "--dry-run", *flags).stdout
    steps = [tuple(step.values()) for step in convert(source, out, *flags[2:])["steps"]]
    assert steps == [
        ("with_columns", 1200, 1200),
        ("filter", 1200, 1080),
        ("distinct", 1080, 9),
        ("skip", 9, 7),
    ]


def test_a_pipe_is_shuffled_whole(out):
    lines = "".join(f'{{"id": {n % 50}}}\n' for n in range(100))
    convert("-", out, "--distinct", "id", "--shuffle", input=lines)
    assert sorted(found := column(sm.read(out))) == list(range(50)) != found


def test_stats_give_nulls_ranges_and_lengths(tmp_path):
    table = {
        "x": [None, float("nan"), *map(float, range(98))],
        "s": ["é" * n for n in range(1, 101)],
    }
    pq.write_table(pa.table(table), tmp_path / "a.parquet", row_group_size=10)
    x, s = json.loads(run("info", tmp_path, "--stats", "--json").stdout)["columns"]
    assert x["stats"] == {"nulls": 1, "min": 0, "max": 97}
    assert s["stats"] == {
        "nulls": 0,
        "length": {"min": 1, "p50": 50, "p90": 90, "p99": 99, "max": 100},
    }
    assert "1 / 50 / 90 / 99 / 100" in run("info", tmp_path, "--stats").stdout
