"""Loaders over rows whose counts are unknown: text formats, streams and transformed data."""

import itertools
import threading
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import shardmill as sm
from tests.support.training import (
    as_jsonl,
    as_parquet,
    flat,
    ids,
    loader_of,
    numbered,
    on_ranks,
    state_after,
)

ROWS = 1200


def mapped(table, folder):
    return as_parquet(table, folder).map_batches(lambda batch: {"id": batch["id"]})


def generated(table, folder):
    def reader(file):
        yield from pq.ParquetFile(file).iter_batches(50)

    as_parquet(table, folder, parts=12)
    return sm.read_files(folder, reader)


def limited(table, folder):
    return as_jsonl(table, folder).limit(ROWS)


def in_memory(table, _):
    return sm.from_arrow(table)


@pytest.fixture(scope="module", params=[as_jsonl, mapped, generated, limited, in_memory])
def dataset(request, tmp_path_factory):
    return request.param(numbered(ROWS), tmp_path_factory.mktemp("rows") / "data")


def test_one_rank_reads_every_row_once_and_mixes_the_files(dataset):
    loader = loader_of(dataset, batch_size=128, drop_last=False)
    first, second = ids(loader), ids(loader)
    assert sorted(flat(first)) == sorted(flat(second)) == list(range(ROWS))
    assert first != second
    assert first == ids(loader_of(dataset, batch_size=128, drop_last=False))
    assert np.bincount(np.array(first[0]) * 4 // ROWS, minlength=4).min() >= 16
    assert len(flat(ids(loader_of(dataset, batch_size=128)))) == ROWS // 128 * 128
    assert flat(ids(loader_of(dataset, shuffle=False))) == list(range(ROWS))
    with pytest.raises(TypeError, match="steps="):
        len(loader)


def test_ranks_get_disjoint_rows_for_a_given_number_of_steps(dataset):
    with pytest.raises(ValueError, match="pass steps="):
        on_ranks(dataset, 3)
    ranks = on_ranks(dataset, 3, steps=9)
    assert [len(batches) for batches in ranks] == [9] * 3
    assert len(set(flat(flat(ranks)))) == 3 * 9 * 32


def test_resuming_is_exact_on_the_same_ranks_and_refused_on_others(dataset):
    loaders = [loader_of(dataset, rank=rank, world_size=2, steps=12) for rank in range(2)]
    first, second = (state_after(loader, 5)[1] for loader in loaders)
    assert first == second
    assert on_ranks(dataset, 2, first, steps=12) == [ids(loader)[5:] for loader in loaders]
    with pytest.raises(ValueError, match="resume on 2"):
        on_ranks(dataset, 4, first, steps=12, batch_size=16)


def test_a_rank_that_runs_out_repeats_rows_and_says_so(tmp_path):
    dataset = as_jsonl(numbered(100), tmp_path).filter(lambda batch: batch["id"] < 60)
    with pytest.warns(sm.ShardmillWarning, match="rank 1 has read all .* fewer steps"):
        ranks = on_ranks(dataset, 2, steps=4, batch_size=10)
    assert [len(flat(batches)) for batches in ranks] == [40, 40]
    with pytest.raises(ValueError, match="rank 3 has no rows"):
        ids(loader_of(dataset, rank=3, world_size=4, steps=1))


@pytest.mark.parametrize("shuffle", [False, True])
def test_an_endless_generator_feeds_the_given_steps(tmp_path, shuffle):
    def endless(_):
        for start in itertools.count(step=10_000):
            yield {"id": np.arange(start, start + 10_000)}

    (tmp_path / "seed").touch()
    loader = loader_of(sm.read_files(tmp_path, endless), steps=7, shuffle=shuffle)
    assert len(set(flat(ids(loader)))) == len(loader) * 32


def test_resuming_is_exact_beyond_the_first_buffer():
    loader = loader_of(sm.from_arrow(pa.table({"id": np.arange(150_000)})), batch_size=10_000)
    unbroken = ids(loader)
    assert sorted(flat(unbroken)) == list(range(150_000))
    loader.set_epoch(0)
    loader.load_state_dict(state_after(loader, 13)[1])
    assert ids(loader) == unbroken[13:]


def test_the_order_of_version_1_holds_for_wide_rows(tmp_path):
    """It rests on how rows are weighed and files divided, which the small fixture cannot show."""
    numbers = range(600)
    texts = ["x" * (number * 7919 % 5000) for number in numbers]
    table = pa.table({"id": numbers, "text": texts})
    pyarrow.csv.write_csv(table, tmp_path / "rows.csv")
    nested = table.append_column("tokens", [[[1] * (number % 300) for number in numbers]])
    datasets = [sm.read(tmp_path / "rows.csv"), as_jsonl(nested, tmp_path / "jsonl", 3)]
    orders = [on_ranks(dataset, 2, steps=8) for dataset in datasets]
    assert [zlib.crc32(repr(order).encode()) for order in orders] == [2868404534, 1512707485]


def test_a_checkpoint_is_refused_by_other_rows_or_columns_of_the_same_files(tmp_path):
    dataset = as_jsonl(numbered(200), tmp_path)
    _, state = state_after(loader_of(dataset), 1)
    for other in (dataset.limit(199), dataset.select("id"), sm.read(tmp_path, file_column="f")):
        with pytest.raises(ValueError, match="another dataset"):
            loader_of(other).load_state_dict(state)


def test_rows_that_fill_no_batch_are_not_dropped_silently(tmp_path):
    with pytest.warns(sm.ShardmillWarning, match="10 rows.*drop_last=False"):
        assert ids(loader_of(as_jsonl(numbered(10), tmp_path))) == []


class Unseen:
    def __init__(self):
        self.seen, self.threads = set(), set()

    def __call__(self, batch):
        self.threads.add(threading.current_thread())
        new = [number for number in batch["id"].tolist() if number not in self.seen]
        self.seen.update(new)
        return {"id": np.array(new, np.int64)}


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_object_with_state_gets_each_row_once_on_one_thread(tmp_path, ranks):
    dataset, found = as_jsonl(numbered(ROWS, 1000), tmp_path), []
    for rank in range(ranks):
        unseen = Unseen()
        options = {"rank": rank, "world_size": ranks, "batch_size": 100, "steps": 12 // ranks}
        with pytest.warns(sm.ShardmillWarning, match="pass its class"):
            found += flat(ids(loader_of(dataset.map_batches(unseen), **options)))
        assert len(unseen.threads) == 1
    assert sorted(found) == list(range(1000, 1000 + ROWS))


def test_the_look_for_a_schema_leaves_no_reader_open(tmp_path):
    closed = threading.Event()

    def endless(_):
        try:
            yield from itertools.repeat({"id": np.arange(10_000)})
        finally:
            opened.pop()
            if not opened:
                closed.set()

    def reader(file):
        opened.append(file)
        closed.clear()
        return endless(file)

    opened = []
    (tmp_path / "seed").touch()
    loader = loader_of(sm.read_files(tmp_path, reader), steps=1)
    assert len(ids(loader)) == 1
    assert closed.wait(60) and not opened
