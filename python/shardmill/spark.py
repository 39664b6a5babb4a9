"""Spark DataFrames to MDS: a drop-in for `streaming.base.converters`, and a data source."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ._convert.job import Job
from ._convert.options import mds_options
from ._errors import InvalidError
from ._mosaic.destination import Destination
from ._mosaic.writer import _shard_size
from ._spark.nulls import json_for_nulls, warn_of_dropped_rows
from ._spark.task import this_task
from ._spark.types import arrow_schema, check_columns, default_encodings, plain_batches, quoted

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from ._spark.source import MDSDataSource

__all__ = ["MDSDataSource", "dataframe_to_mds", "infer_dataframe_schema"]

_EMPTY = "Input dataframe is None or Empty!"
_TOKENS = "token string"
_OF_ARROW_ROWS = ("encodings", "nulls", "fill")
_KNOWN = {
    *("out", "columns", "keep_local", "compression", "hashes", "size_limit", "exist_ok", "retry"),
    *("max_workers", "progress_bar", "storage_options", *_OF_ARROW_ROWS),
}


def infer_dataframe_schema(
    dataframe: DataFrame, user_defined_cols: Mapping[str, str] | None = None
) -> dict[str, str] | None:
    """Each column's MDS encoding; or, given encodings, a `ValueError` if any is mistaken."""
    if user_defined_cols is None:
        return default_encodings(dataframe.schema)
    check_columns(dataframe.schema, user_defined_cols)
    return None


def dataframe_to_mds(
    dataframe: DataFrame,
    merge_index: bool = True,
    mds_kwargs: Mapping[str, Any] | None = None,
    udf_iterable: Callable[..., Iterable[Mapping[str, Any]]] | None = None,
    udf_kwargs: Mapping[str, Any] | None = None,
) -> tuple[str, str]:
    """Writes a DataFrame as an MDS dataset, in the order of its partitions.

    Args:
        merge_index: Whether to write an `index.json` above those of the partitions' folders.
        mds_kwargs: The arguments of `MDSWriter`, of which only `out` is needed, and `encodings`,
            `nulls` and `fill` as in `Dataset.write_mds`. Compression is `zstd` unless it is given.
            `nulls="keep"` computes the DataFrame once more, to find the columns with nulls.
        udf_iterable: Takes a pandas DataFrame and gives samples, which `columns` must describe.
        udf_kwargs: More arguments for `udf_iterable`.

    Returns:
        The local folder, and the remote one or `""`.
    """
    if dataframe is None:
        raise InvalidError(_EMPTY)
    options = dict(mds_kwargs or {})
    _check_options(options, udf_iterable is not None)
    columns = options.get("columns")
    if columns is not None and udf_iterable is None:
        check_columns(dataframe.schema, columns)
        dataframe = dataframe.select(*(quoted(it) for it in dataframe.columns if it in columns))
    if options.get("nulls") == "keep":
        encodings = options.get("encodings") or {}
        settled = {*encodings, *(options.get("fill") or ())}
        options["encodings"] = {**json_for_nulls(dataframe, columns or {}, settled), **encodings}

    place = Destination.of(options["out"])
    if options.get("keep_local") and not place.local:
        place = place._replace(local=tempfile.mkdtemp(prefix="shardmill-"))
    retry = options.get("retry")
    job = Job.plan(
        place.primary,
        _engine_options(options),
        "samples" if udf_iterable else arrow_schema(dataframe.schema),
        indexes="both" if merge_index else "folders",
        mirror=place.mirror(bool(options.get("keep_local"))),
        attempts=None if retry is None else 1 + max(retry, 0),
        overwrite="exist_ok=True",
        offers_to_keep=options.get("nulls") != "keep",
    )
    with job.aborted_on_failure():
        if udf_iterable:
            tasks = _sample_tasks(dataframe, job, dict(columns or {}), udf_iterable, udf_kwargs)
        else:
            tasks = _batch_tasks(dataframe, job)
        tokens = [row[0] for row in tasks.collect()]
    try:
        report = job.commit(tokens)
    except InvalidError as error:
        if str(error).startswith("there are no rows"):
            raise InvalidError(_EMPTY) from error
        raise
    warn_of_dropped_rows(report)
    return place.local or tempfile.mkdtemp(prefix="shardmill-"), place.remote or ""


def _check_options(options: Mapping[str, Any], has_udf: bool) -> None:
    if "out" not in options:
        raise InvalidError("`out` and `columns` need to be specified in `mds_kwargs`")
    if has_udf and "columns" not in options:
        raise InvalidError(
            "If udf_iterable is specified, user must provide correct `columns` in the mds_kwargs"
        )
    known = _KNOWN.difference(_OF_ARROW_ROWS if has_udf else ())
    if unknown := sorted(options.keys() - known):
        raise InvalidError(f"mds_kwargs cannot hold {', '.join(unknown)}; use {sorted(known)}")


def _engine_options(options: Mapping[str, Any]) -> str:
    return mds_options(
        compression=options.get("compression", "zstd") or None,
        hashes=options.get("hashes"),
        shard_size=_shard_size(options.get("size_limit", 1 << 26)),
        encodings={**(options.get("columns") or {}), **(options.get("encodings") or {})},
        nulls=options.get("nulls", "keep"),
        fill=options.get("fill"),
        overwrite=bool(options.get("exist_ok")),
        storage_options=options.get("storage_options"),
    )


def _batch_tasks(dataframe: DataFrame, job: Job) -> DataFrame:
    schema = dataframe.schema

    def write_mds(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        named = (batch.rename_columns(schema.names) for batch in batches)
        with this_task() as (task, threads):
            token = job.write_batches(task, plain_batches(schema, named), threads)
        yield pa.record_batch({"token": [token]})

    # mapInArrow takes a dot in a name for a member.
    numbered = dataframe.toDF(*(f"column{number}" for number in range(len(schema))))
    return numbered.mapInArrow(write_mds, _TOKENS)


def _sample_tasks(
    dataframe: DataFrame,
    job: Job,
    columns: Mapping[str, str],
    udf: Callable[..., Iterable[Any]],
    arguments: Mapping[str, Any] | None,
) -> DataFrame:
    def write_mds(frames: Iterable[Any]) -> Iterator[Any]:
        import pandas as pd

        samples = (sample for frame in frames for sample in udf(frame, **(arguments or {})))
        with this_task() as (task, threads):
            token = job.write_samples(task, samples, columns, threads)
        yield pd.DataFrame({"token": [token]})

    return dataframe.mapInPandas(write_mds, _TOKENS)


def __getattr__(name: str) -> Any:
    if name != "MDSDataSource":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        from ._spark.source import MDSDataSource
    except ImportError as error:
        raise ImportError("the mds format needs Spark 4; use dataframe_to_mds") from error
    return MDSDataSource
