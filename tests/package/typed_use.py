"""What a user's strict mypy sees. Never run: an `ignore` that hides no error fails the check."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl
import ray.data
from pyspark.sql import DataFrame
from typing_extensions import assert_type

import shardmill as sm
from shardmill.ray import MDSDatasink
from shardmill.spark import dataframe_to_mds


def results_have_precise_types(frame: DataFrame) -> None:
    ds = sm.read_csv([Path("a"), "b"], header=False, skip_lines=1, memory="1GiB")
    assert_type(ds.select("a").limit(1).split(2), list[sm.Dataset])
    assert_type(ds.input_files(), Sequence[str])
    assert_type(ds.iter_batches(batch_format="torch"), Iterator[dict[str, Any]])
    assert_type(ds.write_mds("out", hashes=["md5"]), sm.Report)
    assert_type(ds.loader().state_dict(), dict[str, Any])
    assert_type(sm.from_polars(pl.LazyFrame()).to_polars(), pl.LazyFrame)
    assert_type(ds.to_ray(), ray.data.Dataset)
    assert_type(MDSDatasink("out", shard_size=1 << 20).report, sm.Report | None)
    assert_type(dataframe_to_mds(frame, mds_kwargs={"out": "out"}), tuple[str, str])
    sm.read_files("a", lambda file: assert_type(file.size, int))
    with sm.MDSWriter(out=("local", "s3://bucket/remote"), columns={"a": "int"}) as writer:
        assert_type(writer, sm.MDSWriter)
    streaming = sm.StreamingDataset(streams=[sm.Stream(local="a", repeat=2)], batch_size=8)
    assert_type(sm.StreamingDataLoader(streaming).state_dict(), dict[str, Any] | None)
    sm.merge_index(["out/a/index.json"], "out", storage_options={"anonymous": True})


def mistakes_are_found(ds: sm.Dataset) -> None:
    sm.read("a", format="xml")  # type: ignore[arg-type]
    sm.read_parquet("a", skip_lines=1)  # type: ignore[call-arg]
    sm.read_jsonl("a", bad_rows="drop")  # type: ignore[arg-type]
    ds.write_mds("out", nulls="skip")  # type: ignore[arg-type]
    ds.iter_batches(batch_format="jax")  # type: ignore[call-overload]
    sm.MDSWriter(out="out", columns={}, shard_size=1)  # type: ignore[arg-type]
    sm.merge_index("out", keep=True)  # type: ignore[call-overload]
    MDSDatasink("out", resume=True)  # type: ignore[call-arg]
