"""Every operator gives the same rows however the work is divided, stopped and resumed."""

import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill as sm
from tests.support import models
from tests.support.command import run
from tests.support.pictures import picture, saved

ROWS = 6000
SMALL = {"memory": "32MiB", "threads": 1}
PICTURE = saved(picture(16, 12))


def with_images(batch):
    return batch.append_column("image", pa.repeat(PICTURE, len(batch)))


PLANS = {
    "filter": lambda rows: rows.filter("id < 900 or id > 2500").with_columns(n="length(text)"),
    "sample": lambda rows: rows.filter("id % 7 > 0").sample(0.6),
    "distinct": lambda rows: rows.distinct("text"),
    "concat": lambda rows: rows.tokenize(models.folder("gpt2")).pack(37),
    "best fit": lambda rows: rows.tokenize(models.folder("gpt2")).pack(37, method="best_fit"),
    "images": lambda rows: (
        rows.map_batches(with_images, batch_format="arrow", version="1")
        .resize_images(size=9)
        .decode_images(size=4, crop="random", flip=True)
    ),
    "shuffle": lambda rows: rows.shuffle(3),
    "shuffle, pack": lambda rows: rows.shuffle().tokenize(models.folder("gpt2")).pack(37),
    "all": lambda rows: rows.distinct("text").tokenize(models.folder("gpt2")).pack(37).shuffle(),
}


@pytest.fixture(scope="module", params=["parquet", "jsonl"])
def read(request, tmp_path_factory):
    """Gives a dataset of three chunks, two of which are pieces of one file."""
    folder, rng = tmp_path_factory.mktemp("chunks"), np.random.default_rng(0)
    texts = [" ".join(map(str, range(key, key + key % 23))) for key in rng.integers(0, 4000, ROWS)]
    filler = [f"{row:05}" * 3000 for row in range(ROWS)]
    table = pa.table({"id": range(ROWS), "text": texts, "filler": filler})
    for name, part in (("a", table[:5000]), ("b", table[5000:])):
        file = folder / f"{name}.{request.param}"
        if request.param == "parquet":
            pq.write_table(part, file, row_group_size=300, compression="none", use_dictionary=False)
        else:
            file.write_text("\n".join(map(json.dumps, part.to_pylist())))
    return lambda **options: sm.read(folder, columns=["id", "text"], **options)


def rows_of(*datasets):
    return [row for dataset in datasets for row in pa.table(dataset).to_pylist()]


def counts(report):
    return report.rows, report.steps, report.tokens, report.padded_tokens, report.dropped_tokens


@pytest.mark.parametrize("name", PLANS)
def test_rows_and_counts_do_not_depend_on_how_work_is_divided(read, name, tmp_path, executor):
    executor.TASK_BYTES = 20 << 20
    dataset = PLANS[name](read())
    expected, report = rows_of(dataset), dataset.write_mds(tmp_path / "whole")
    assert rows_of(sm.read(tmp_path / "whole")) == expected == rows_of(PLANS[name](read(**SMALL)))
    for parts in (2, 3):
        assert rows_of(*pickle.loads(pickle.dumps(dataset.split(parts)))) == expected
    on_cluster = dataset.write_parquet(tmp_path / "a.parquet", executor="ray")
    *_, of_parts = (dataset.write_mds(tmp_path / "parts", part=(part, 4)) for part in (2, 0, 3, 1))
    assert (
        rows_of(sm.read(tmp_path / "a.parquet")) == rows_of(sm.read(tmp_path / "parts")) == expected
    )
    assert counts(on_cluster) == counts(of_parts) == counts(report)
    assert not list(tmp_path.rglob("_shardmill*"))


@pytest.mark.parametrize("name", PLANS)
def test_a_stopped_job_goes_on_with_the_same_rows_and_counts(read, name, tmp_path, out):
    how = {"batch_size": 50, "batch_format": "arrow", "version": "1"}
    arguments = PLANS[name](read()).map_batches(lambda batch: batch, **how)
    batches = list(arguments.iter_batches(batch_format="arrow"))

    def write(folder, fatal=None):
        def step(batch):
            if fatal is not None and batch.equals(fatal):
                raise OSError("stopped")
            # The copies take the job past the rows that it plans from.
            return pa.concat_batches([batch] * 20)

        dataset = PLANS[name](read(threads=1)).map_batches(step, **how)
        return dataset.write_mds(folder, shard_size="256KiB", resume=True)

    whole = write(tmp_path / "whole")
    for left in (len(batches) // 2, len(batches) // 5):
        with pytest.raises(OSError, match="stopped"):
            write(out, batches[-left])
    resumed = write(out)
    assert resumed.resumed_rows > whole.rows / 2 and counts(resumed) == counts(whole)
    assert pa.table(sm.read(out)).equals(pa.table(sm.read(tmp_path / "whole")))


def failing_after(rows):
    """Passes batches on, and fails once so many rows have come. Counts them in `seen`."""

    def step(batch):
        step.seen += len(batch)
        if step.seen > rows:
            raise OSError("stopped")
        return batch

    step.seen = 0
    return step


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_a_shuffles_scratch_files_are_finished_work_until_they_are_cleaned(
    tmp_path, out, is_elsewhere
):
    rows, file = 100_000, tmp_path / "a.parquet"
    pq.write_table(
        pa.table({"id": range(rows), "text": ["x" * 500] * rows}), file, row_group_size=1000
    )

    def write(step):
        dataset = sm.read(file, **SMALL).map_batches(step, batch_format="arrow", version="1")
        shuffled = dataset.shuffle(scratch_dir=tmp_path / "scratch" if is_elsewhere else None)
        return shuffled.write_mds(out, shard_size="1MiB", resume=True)

    with pytest.raises(OSError):
        write(failing_after(80_000))
    assert list(tmp_path.rglob("scratch-*"))
    run("clean", out)
    assert not list(tmp_path.rglob("scratch-*"))
    with pytest.raises(OSError):
        write(failing_after(80_000))
    write(rest := failing_after(rows))
    assert rest.seen < rows / 2 and not list(tmp_path.rglob("scratch-*"))
    assert pa.table(sm.read(out)).equals(pa.table(sm.read(file).shuffle()))


def test_the_whole_recipe_runs_on_ray(read, ray_cluster, out):
    dataset = PLANS["all"](read())
    dataset.write_mds(out, executor="ray")
    assert rows_of(sm.read(out)) == rows_of(dataset)


def test_a_shuffle_goes_through_scratch_in_a_bucket(read, s3):
    dataset = PLANS["all"](read())
    for part in (1, 0):
        dataset.write_mds(s3.url("out"), part=(part, 2))
    assert rows_of(sm.read(s3.url("out"))) == rows_of(dataset)


def test_a_function_after_a_shuffle_gets_the_datasets_types(source, out):
    def check(batch):
        assert batch.schema == shuffled.schema
        return batch

    rows = sm.read(source, columns=["text"]).with_columns(copy="text")
    shuffled = rows.tokenize(models.folder("gpt2"), "copy").shuffle()
    assert shuffled.map_batches(check, batch_format="arrow").write_mds(out).rows == 1200


def test_a_callable_object_after_distinct_sees_each_row_once(read, out):
    class Counter:
        rows = 0

        def __call__(self, batch):
            self.rows += len(batch)
            return batch

    counted = read().distinct("text").map_batches(counter := Counter(), batch_format="arrow")
    assert counted.write_mds(out).rows == counter.rows
