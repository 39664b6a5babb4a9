"""`map_batches`, `filter`, and streams to and from other libraries."""

import functools
import threading

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import shardmill as sm
from tests.support import reference
from tests.support.tables import parquet_file

ALL = list(range(1200))


def ids(dataset):
    return [row["id"] for row in dataset.iter_rows()]


def test_functions_run_at_once_and_their_batches_come_in_order(source):
    second_is_done = threading.Event()

    def first_waits_for_second(batch):
        if batch["id"][0] == 0:
            assert second_is_done.wait(60)
        second_is_done.set()
        return batch

    dataset = sm.read(source, threads=2).map_batches(first_waits_for_second, batch_size=100)
    assert ids(dataset) == ALL


def test_a_function_gets_exact_batches_that_it_may_change(source):
    def double(batch):
        assert len(batch["id"]) == 500 or batch["id"][0] == 1000
        batch["id"] *= 2
        return batch

    assert ids(sm.read(source).map_batches(double, batch_size=500)) == [2 * n for n in ALL]


def test_a_generator_yields_any_number_of_batches(source):
    def twice_the_even(batch):
        for value in batch["id"][batch["id"] % 2 == 0]:
            yield {"id": [value, value]}

    assert ids(sm.read(source).limit(6).map_batches(twice_the_even)) == [0, 0, 2, 2, 4, 4]


class Sums:
    def __init__(self, of=1000):
        self.of, self.waiting, self.thread = of, [], threading.get_ident()

    def __call__(self, batch):
        assert threading.get_ident() == self.thread
        self.waiting += batch["id"].tolist()
        while len(self.waiting) >= self.of:
            yield {"id": [sum(self.waiting[: self.of])]}
            del self.waiting[: self.of]

    def flush(self):
        return {"id": [sum(self.waiting)]}


def test_a_class_is_called_in_turn_flushed_and_made_anew_for_each_pass(source):
    dataset = sm.read(source, threads=4).map_batches(Sums, batch_size=7)
    assert ids(dataset) == ids(dataset) == [sum(ALL[:1000]), sum(ALL[1000:])]
    assert len(ids(sm.read(source).map_batches(functools.partial(Sums, of=500)))) == 3


def test_filters_keep_order_and_schema(source, corpus):
    dataset = sm.read(source)
    by_expression = dataset.filter(pc.field("id") >= 390).filter(lambda batch: batch["id"] % 2 == 0)
    assert ids(by_expression) == ALL[390::2] and by_expression.count() == 405
    assert ids(by_expression.select("id").limit(2)) == [390, 392]
    nothing = pa.table(dataset.filter(pc.field("id") < 0))
    assert len(nothing) == 0 and nothing.schema == corpus.schema


def test_an_exception_arrives_as_itself_after_the_rows_before_it(source):
    raised = KeyError("mine")

    def fails(batch):
        if batch["id"][0] == 500:
            raise raised
        return batch

    seen = []
    with pytest.raises(KeyError) as caught:
        seen.extend(sm.read(source).map_batches(fails, batch_size=100).iter_rows())
    assert caught.value is raised and len(seen) == 500
    assert caught.traceback[-1].name == "fails"
    assert sm.read(source).input_files()[1] in raised.__notes__[0]


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (None, "returned None"),
        (3, "not a batch"),
        ({"a": "text"}, "single str"),
        ({"a": [1], "b": [1, 2]}, "differ in length"),
        ({"a": [object()]}, "no Arrow type"),
        ({"a": [2**53 + 1, 0.5]}, "no Arrow type"),
    ],
)
def test_what_is_no_batch_is_refused(source, result, cause):
    with pytest.raises(sm.ShardmillError, match=cause):
        sm.read(source).map_batches(lambda _: result).count()


def test_a_mask_of_the_wrong_kind_is_refused(source):
    with pytest.raises(ValueError, match="one boolean for each row"):
        sm.read(source).filter(lambda batch: batch["id"]).count()


def test_transformed_rows_are_written_and_a_failure_leaves_nothing(source, out):
    def pair(batch):
        return {"pair": np.stack([batch["id"], -batch["id"]], axis=1)}

    with pytest.raises(ZeroDivisionError):
        failing = sm.read(source).map_batches(lambda b: {"x": [1 // (int(b["id"][0]) - 800)]})
        failing.write_mds(out)
    assert not out.exists()
    assert sm.read(source).map_batches(pair).write_mds(out).rows == 1200
    assert [row["pair"].tolist() for row in reference.read(out)] == [[n, -n] for n in ALL]
    with pytest.raises(ValueError, match="can be resumed"):
        sm.read(source).map_batches(pair).write_mds(out, resume=True)


def test_batches_of_unlike_types_widen_or_fail_by_name(out):
    def scores(*values):
        return sm.from_arrow(pa.table({"n": [0]})).map_batches(lambda _: [{"x": v} for v in values])

    scores([1], [0.5]).write_mds(out)
    assert [row["x"] for row in reference.read(out)] == [1.0, 0.5]
    with pytest.raises(ValueError, match='column "x".*0.5'):
        scores(list(range(20_000)), [0.5]).write_mds(out, overwrite=True)


SOURCES = {
    "pyarrow": lambda table: table,
    "pandas": lambda table: table.to_pandas(),
    "polars": pl.from_arrow,
    "duckdb": lambda table: duckdb.connect().from_arrow(table),
}


@pytest.mark.parametrize("library", SOURCES)
def test_rows_stream_in_from_other_libraries(corpus, library, out):
    dataset = sm.from_arrow(SOURCES[library](corpus))
    assert dataset.schema.names == corpus.schema.names
    assert dataset.write_mds(out).rows == 1200
    assert ids(dataset) == ids(sm.read(out)) == ALL


def test_rows_stream_out_to_other_libraries(source):
    dataset = sm.read(source).map_batches(lambda batch: {"id": batch["id"]})
    assert pl.DataFrame(dataset)["id"].to_list() == ALL
    assert pd.DataFrame.from_arrow(dataset)["id"].tolist() == ALL
    assert duckdb.sql("select sum(id) from dataset").fetchall() == [(sum(ALL),)]


def test_a_stream_is_pulled_as_needed_and_never_silently_empty():
    batch, pulled = pa.record_batch({"id": np.arange(1 << 17)}), []

    def batches():
        for number in range(1000):
            pulled.append(number)
            yield batch

    dataset = sm.from_arrow(
        pa.RecordBatchReader.from_batches(batch.schema, batches()), memory="32MiB"
    )
    assert not pulled
    assert ids(dataset.limit(3)) == [0, 1, 2] and len(pulled) < 40
    with pytest.raises(ValueError, match="only once"):
        dataset.count()


def test_polars_strings_and_categories_are_filtered():
    frame = pl.DataFrame({"s": ["a", "b"], "c": pl.Series(["x", "y"], dtype=pl.Categorical)})
    for predicate in pc.field("s") == "b", lambda batch: batch["c"] == "y":
        assert list(sm.from_arrow(frame).filter(predicate).iter_rows()) == [{"s": "b", "c": "y"}]


def mapped(table, function, batch_format="numpy"):
    return pa.table(sm.from_arrow(pa.table(table)).map_batches(function, batch_format=batch_format))


def test_what_pandas_code_means_is_kept():
    sums = mapped({"k": ["a", "a"], "v": [1, 2]}, lambda rows: rows.groupby("k").sum(), "pandas")
    assert sums.to_pylist() == [{"k": "a", "v": 3}]
    seven = {"t": [pd.Timestamp("2024-01-01 07:00", tz="America/New_York")]}
    naive = mapped(seven, lambda rows: rows.assign(t=rows.t.dt.tz_localize(None)), "pandas")
    assert naive["t"].to_pylist() == [pd.Timestamp("2024-01-01 07:00")]


def test_numpy_bytes_keep_their_nul():
    assert mapped({"n": [0]}, lambda _: {"x": np.array([b"a\0b"])})["x"].to_pylist() == [b"a\0b"]


def test_columns_of_one_name_are_refused_not_merged():
    with pytest.raises(ValueError, match='named "id"'):
        next(sm.from_arrow(pa.table([[1], [2]], names=["id", "id"])).iter_rows())


def test_a_filter_does_not_hide_a_late_null_from_planning(tmp_path, out):
    path = parquet_file(tmp_path, {"id": range(300_000), "x": [1] * 299_999 + [None]})
    with pytest.warns(sm.ShardmillWarning, match="holds nulls"):
        assert sm.read(path).filter(pc.field("id") >= 0).write_mds(out).rows == 300_000


def test_pil_images_come_back_with_every_pixel(out):
    from PIL import Image

    noise = Image.fromarray(np.random.default_rng(0).integers(0, 255, (4, 5, 3), np.uint8))
    images = [noise.convert(mode) for mode in ("RGB", "P", "1", "RGBA", "CMYK", "F")]
    dataset = sm.from_arrow(pa.table({"n": [1]})).map_batches(
        lambda _: {"one": images, "many": [images[:count] for count in range(len(images))]}
    )
    dataset.write_mds(out)
    pixels = lambda images: [(it.mode, it.tobytes(), it.getpalette()) for it in images]  # noqa: E731
    for rows in (list(dataset.iter_rows()), reference.read(out)):
        assert pixels(row["one"] for row in rows) == pixels(images)
        assert [pixels(row["many"]) for row in rows] == [pixels(images[:n]) for n in range(6)]


def test_bfloat16_becomes_the_same_numbers_in_float32():
    import torch

    values = torch.tensor([[0.1, -3e38], [1, 2]], dtype=torch.bfloat16)
    batch = {"whole": values, "rows": list(values), "flat": values[:, 0]}
    table = pa.table(sm.from_arrow(pa.table({"n": [1]})).map_batches(lambda _: batch))
    assert table["whole"].to_pylist() == table["rows"].to_pylist() == values.tolist()
    assert table["flat"].type == pa.float32()
