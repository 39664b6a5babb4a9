"""Polars queries go into any sink, and datasets come out as lazy scans."""

import importlib.machinery
import importlib.util
import itertools
import os
import sys
import types

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.io.plugins import register_io_source
from polars.testing import assert_frame_equal

import shardmill as sm
from tests.support.folders import files_of, save

HAS_CUDF = importlib.util.find_spec("cudf_polars") is not None


@pytest.fixture
def query(source):
    return (
        pl.scan_parquet(source / "*.parquet")
        .filter(pl.col("id") % 3 > 0)
        .select("id", "text", half=pl.col("id") / 2)
    )


@pytest.mark.parametrize("kind", ["parquet", "csv", "jsonl", "ipc", "mds"])
def test_query_reaches_every_sink(query, out, kind):
    getattr(sm.from_polars(query), f"write_{kind}")(out)
    read = {
        "parquet": pl.read_parquet,
        "csv": pl.read_csv,
        "jsonl": pl.read_ndjson,
        "ipc": pl.read_ipc,
        "mds": lambda path: sm.read_mds(path).to_polars().collect(),
    }
    assert_frame_equal(read[kind](out), query.collect())


def test_query_without_rows_keeps_its_schema(query, out):
    sm.from_polars(query.filter(pl.col("id") < 0)).write_parquet(out)
    assert_frame_equal(pl.read_parquet(out), query.collect().clear())


def test_categories_and_nesting_survive_parquet(out):
    frame = pl.DataFrame({"c": ["a", None, "b"], "s": [{"x": [1.5]}, None, {"x": []}]})
    frame = frame.with_columns(pl.col("c").cast(pl.Categorical))
    sm.from_polars(frame).write_parquet(out)
    assert_frame_equal(pl.read_parquet(out), frame)


def test_failing_query_raises_its_own_error_and_leaves_the_old_file(query, out):
    save({"a.parquet": b"old"}, out)
    broken = query.with_columns(pl.col("text").cast(pl.Int64))
    with pytest.raises(pl.exceptions.InvalidOperationError):
        sm.from_polars(broken).write_parquet(out / "a.parquet", overwrite=True)
    assert files_of(out) == {"a.parquet": b"old"}


def test_query_runs_only_as_far_as_its_rows_are_taken():
    made = itertools.count()

    def frames(*_):
        while next(made) < 2000:
            yield pl.DataFrame({"x": pl.int_range(1 << 17, eager=True)})

    endless = register_io_source(frames, schema={"x": pl.Int64})
    assert sm.from_polars(endless, memory="32MiB").limit(5).count() == 5
    assert next(made) < 1000


@pytest.mark.parametrize(
    "ask",
    [
        lambda frame: frame,
        lambda frame: frame.select("text", "id"),
        lambda frame: frame.filter(pl.col("id") > 700).select("text"),
        lambda frame: frame.filter(pl.col("id") > 700).head(5),
        lambda frame: frame.head(705).filter(pl.col("id") > 700),
        lambda frame: frame.slice(500, 3),
        lambda frame: frame.head(0),
        lambda frame: frame.filter(pl.col("id") < 0),
        lambda frame: frame.select(pl.len()),
    ],
)
@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
def test_scan_answers_as_polars_own_does(source, corpus, ask, engine):
    found = ask(sm.read(source).to_polars()).collect(engine=engine)
    assert_frame_equal(found, ask(pl.DataFrame(corpus).lazy()).collect())


def test_scan_reads_neither_other_columns_nor_rows_past_the_limit(corpus, tmp_path):
    for name in ("a", "b"):
        pq.write_table(corpus, tmp_path / f"{name}.parquet")
    for name, column in [("a", 1), ("b", 0)]:
        chunk = pq.read_metadata(tmp_path / f"{name}.parquet").row_group(0).column(column)
        with open(tmp_path / f"{name}.parquet", "r+b") as file:
            file.seek(chunk.dictionary_page_offset)
            file.write(b"\xff" * 100)
    scan = sm.read(tmp_path).to_polars()
    assert scan.select("id").head(3).collect()["id"].to_list() == [0, 1, 2]
    with pytest.raises(Exception, match="damaged"):
        scan.head(3).collect()


@pytest.fixture
def cudf(monkeypatch):
    """Stands in for cudf-polars: Polars calls it, and then runs the plan on the CPU."""
    module = types.ModuleType("cudf_polars")
    module.__spec__ = importlib.machinery.ModuleSpec("cudf_polars", None)
    module.configs = []
    module.execute_with_cudf = lambda *_, config: module.configs.append(dict(config.config))
    monkeypatch.setitem(sys.modules, "cudf_polars", module)
    return module


@pytest.fixture(params=["file", "parts", "ranks"])
def layout(request, monkeypatch, cudf):
    """Makes Polars' CPU sink leave what one GPU leaves, or what several do."""
    sink = pl.LazyFrame.sink_parquet

    def sink_parts(frame, path, *, engine):
        os.mkdir(path)
        for number, part in enumerate(frame.collect().iter_slices(35)):
            name = number if request.param == "parts" else f"{number // 2}.{number % 2:06}"
            sink(part.lazy(), f"{path}/part.{name}.parquet", engine=engine)

    if request.param != "file":
        monkeypatch.setattr(pl.LazyFrame, "sink_parquet", sink_parts)


def test_gpu_result_arrives_in_order_and_leaves_no_scratch(query, layout, cudf, tmp_path, out):
    engine, scratch = pl.GPUEngine(), tmp_path / "scratch"
    dataset = sm.from_polars(query, engine=engine, scratch_dir=scratch)
    dataset.write_parquet(tmp_path / "a.parquet")
    dataset.write_mds(out)
    for found in pq.read_table(tmp_path / "a.parquet"), sm.read(out), dataset:
        assert_frame_equal(pl.DataFrame(pa.table(found)), query.collect())
    assert list(scratch.iterdir()) == []
    assert cudf.configs and all(config["raise_on_fail"] for config in cudf.configs)
    assert not engine.config["raise_on_fail"]


class Cluster(pl.GPUEngine):
    """Has what shardmill uses of cuDF-Polars' `RayEngine`. Its last rank may see another disk."""

    nranks, is_shared = 2, True

    def _run(self, function, path):
        return [function(path), function(path if self.is_shared else f"{path}-elsewhere")]


def test_ranks_must_prove_that_they_share_the_scratch_folder(query, layout, out):
    engine = Cluster()
    assert sm.from_polars(query, engine=engine).count() == len(query.collect())
    engine.is_shared = False
    with pytest.raises(ValueError, match="1 of the 2 GPU workers.*scratch_dir"):
        sm.from_polars(query, engine=engine).write_mds(out)
    engine.is_shared, engine.rank = True, 0
    with pytest.raises(ValueError, match="SPMDEngine"):
        sm.from_polars(query, engine=engine).write_mds(out)
    assert not out.exists()


def test_scratch_is_removed_when_the_sink_fails(query, layout, tmp_path, out):
    dataset = sm.from_polars(query, engine="gpu", scratch_dir=tmp_path / "scratch")
    with pytest.raises(ValueError, match="text"):
        dataset.write_mds(out, encodings={"text": "int"})
    assert list((tmp_path / "scratch").iterdir()) == []


def test_gpu_that_fails_is_an_error_and_no_fallback(query, cudf, tmp_path, out):
    def no_device(*_, config):
        raise RuntimeError("no CUDA device")

    cudf.execute_with_cudf = no_device
    with pytest.raises(Exception, match="no CUDA device"):
        sm.from_polars(query, engine="gpu", scratch_dir=tmp_path).write_parquet(out)
    assert list(tmp_path.iterdir()) == []


def test_missing_cudf_is_an_error(query, monkeypatch):
    monkeypatch.setitem(sys.modules, "cudf_polars", None)
    with pytest.raises(sm.ShardmillError, match="cudf-polars"):
        sm.from_polars(query, engine="gpu")


@pytest.mark.skipif(not HAS_CUDF, reason="cudf-polars is not installed")
def test_real_gpu_gives_what_the_cpu_gives(query, out):
    sm.from_polars(query, engine="gpu").write_parquet(out)
    assert_frame_equal(pl.read_parquet(out), query.collect())
