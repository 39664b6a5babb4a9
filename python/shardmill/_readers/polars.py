"""Polars queries as datasets."""

from __future__ import annotations

import importlib.util
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from .. import _native
from .._dataset import Dataset
from .._errors import InvalidError, ShardmillError
from .._functions import Batches, Call
from .._options import Path, Size, encoded
from .files import read_parquet

if TYPE_CHECKING:
    import polars as pl


def from_polars(
    lazy_frame: pl.LazyFrame | pl.DataFrame,
    *,
    engine: Literal["streaming", "in-memory", "gpu"] | pl.GPUEngine = "streaming",
    scratch_dir: Path | None = None,
    memory: Size | None = None,
    threads: int | None = None,
) -> Dataset:
    """The rows of a Polars query, which runs on each pass, and only as fast as they are taken.

    A GPU engine can only write files, so its result goes through Parquet in `scratch_dir`, which
    all its GPUs must share. It never falls back to the CPU.
    """
    import polars as pl

    if not isinstance(lazy_frame, pl.LazyFrame | pl.DataFrame):
        raise InvalidError(f"from_polars takes a LazyFrame, not a {type(lazy_frame).__name__}")
    resources: dict[str, Any] = {"memory": memory, "threads": threads}
    if engine == "gpu" or isinstance(engine, pl.GPUEngine):
        if importlib.util.find_spec("cudf_polars") is None:
            raise ShardmillError(
                'the GPU engine needs cudf-polars; install it, or pass engine="streaming"'
            )
        gpu = engine if isinstance(engine, pl.GPUEngine) else pl.GPUEngine()
        scratch = None if scratch_dir is None else _local_folder(scratch_dir)
        return _GpuDataset(_GpuQuery(lazy_frame.lazy(), gpu, scratch, resources))
    if engine not in ("streaming", "in-memory"):
        raise InvalidError(
            f'{engine!r} is no engine here; pass "streaming", "in-memory", "gpu" or a GPUEngine'
        )
    if scratch_dir is not None:
        raise InvalidError("only a GPU engine needs scratch_dir; leave it out")
    return Dataset(_native.Dataset.source(_Query(lazy_frame.lazy(), engine), encoded(**resources)))


@dataclass
class _Query:
    """A source of batches, as the engine calls it."""

    frame: pl.LazyFrame
    engine: Any
    role: ClassVar[Literal["source"]] = "source"
    batch_size = None

    def start(self) -> Call:
        return lambda _: self.batches()

    def batches(self) -> Batches:
        import polars as pl

        from .._batches.ingest import empty_batch

        # An empty first batch gives the schema, even of a query without rows.
        empty = pl.DataFrame(schema=self.frame.collect_schema()).to_arrow()
        yield empty_batch(empty.schema)
        for frame in self.frame.collect_batches(engine=self.engine):
            yield from frame.to_arrow().to_batches()

    def __str__(self) -> str:
        return "from_polars(LazyFrame)"


@dataclass
class _GpuQuery(_Query):
    """Goes through Parquet files, since `collect_batches` would silently run on the CPU."""

    scratch_dir: str | None
    resources: dict[str, Any]

    @contextmanager
    def result(self) -> Iterator[Dataset]:
        if self.scratch_dir:
            os.makedirs(self.scratch_dir, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="shardmill-", dir=self.scratch_dir) as folder:
            _check_shared(folder, self.engine)
            # One GPU writes a file of this name, and several write a folder of numbered parts.
            path = os.path.join(folder, "result.parquet")
            with _without_fallback(self.engine):
                self.frame.sink_parquet(path, engine=self.engine)
            files = _numbered_parts(path) if os.path.isdir(path) else [path]
            yield read_parquet(files, **self.resources)

    def batches(self) -> Batches:
        from .._batches.ingest import empty_batch

        with self.result() as result:
            yield empty_batch(result.schema)
            yield from result.iter_batches(batch_format="arrow")


class _GpuDataset(Dataset):
    """Writes straight from the GPU engine's files, so that Parquet can be joined undecoded."""

    def __init__(self, query: _GpuQuery) -> None:
        super().__init__(_native.Dataset.source(query, encoded(**query.resources)))
        self._query = query

    @contextmanager
    def _rows_to_write(self) -> Iterator[_native.Dataset]:
        with self._query.result() as result:
            yield result._native


def _local_folder(path: Path) -> str:
    if "://" in os.fspath(path):
        raise InvalidError("a GPU engine cannot write to a URL; make scratch_dir a mounted folder")
    return os.path.abspath(path)


def _check_shared(folder: str, engine: Any) -> None:
    """A rank that does not see the new `folder` would make its own, and its rows would be lost."""
    ranks = getattr(engine, "nranks", 1)
    if ranks > 1 and hasattr(engine, "rank"):
        raise InvalidError(
            "under an SPMDEngine each rank has only its share of the rows; use a RayEngine or a "
            "DaskEngine, or sink the query to a shared folder and read that with read_parquet"
        )
    # Before cuDF-Polars had engines of its own, an option sent the query to Dask.
    options = dict(engine.config.get("executor_options") or {})
    if ranks > 1:
        seen = engine._run(os.path.isdir, folder)
    elif "distributed" in (options.get("cluster"), options.get("scheduler")):
        client = importlib.import_module("distributed").get_client()
        seen = list(client.run(os.path.isdir, folder).values())
    else:
        return
    if not all(seen):
        raise InvalidError(
            f"{seen.count(False)} of the {len(seen)} GPU workers cannot see {folder}; pass a "
            "scratch_dir that all their machines share"
        )


@contextmanager
def _without_fallback(engine: Any) -> Iterator[None]:
    # An engine of several GPUs owns a cluster, so it is borrowed and not copied.
    config = engine.config
    engine.config = {**config, "raise_on_fail": True}
    try:
        yield
    finally:
        engine.config = config


def _numbered_parts(folder: str) -> list[str]:
    """`part.N.parquet` or `part.RANK.N.parquet`, whose padding varies."""
    names = [name for name in os.listdir(folder) if name.endswith(".parquet")]
    if not names:
        raise ShardmillError(
            f"the GPU engine left no parts in {folder}; pass a scratch_dir that all GPUs share"
        )
    names.sort(key=lambda name: [int(number) for number in re.findall(r"\d+", name)])
    return [os.path.join(folder, name) for name in names]
