"""Datasets over files."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from .. import _native
from .._dataset import Dataset
from .._errors import InvalidError
from .._options import (
    Path,
    Paths,
    Size,
    StorageOptions,
    encoded,
    name_list,
    path_list,
    refuse_unknown,
    storage,
    whole_number,
)

if TYPE_CHECKING:
    import pyarrow as pa
    from typing_extensions import Unpack

_Format = Literal[
    "parquet",
    "mds",
    "jsonl",
    "csv",
    "tsv",
    "ipc",
    "text",
    "binary",
    "webdataset",
    "delta",
    "images",
]


class _Common(TypedDict, total=False):
    columns: Sequence[str] | None
    schema: pa.Schema | Mapping[str, pa.DataType | str] | None
    infer_all: bool
    bad_rows: Literal["error", "skip"]
    file_column: str | None
    natural_order: bool
    storage_options: StorageOptions | None
    memory: Size | None
    threads: int | None
    manifest_dir: Path | None


class _Text(_Common, total=False):
    text_encoding: str | None
    skip_lines: int | None


def read(
    paths: Paths,
    *,
    format: _Format | None = None,
    columns: Sequence[str] | None = None,
    schema: pa.Schema | Mapping[str, pa.DataType | str] | None = None,
    infer_all: bool = False,
    bad_rows: Literal["error", "skip"] = "error",
    file_column: str | None = None,
    natural_order: bool = False,
    storage_options: StorageOptions | None = None,
    memory: Size | None = None,
    threads: int | None = None,
    manifest_dir: Path | None = None,
) -> Dataset:
    """Lists files, folders, patterns or URLs, and reads none of their data yet.

    The format follows from the files' names unless it is given. A `pyarrow.Schema` gives all the
    columns to read; a mapping gives the types of some. Others are inferred from a sample, or with
    `infer_all` from all the data. `memory` and `threads` bound each pass over the dataset.
    `manifest_dir` is a folder that all workers can reach, for the list of files of a pickled one.
    """
    return _open(
        paths,
        {"format": format},
        columns=columns,
        schema=schema,
        infer_all=infer_all,
        bad_rows=bad_rows,
        file_column=file_column,
        natural_order=natural_order,
        storage_options=storage_options,
        memory=memory,
        threads=threads,
        manifest_dir=manifest_dir,
    )


def read_parquet(paths: Paths, **read_options: Unpack[_Common]) -> Dataset:
    """Parquet files, a page at a time. Takes the options of `read`."""
    return read(paths, format="parquet", **read_options)


def read_delta(
    paths: Paths, *, version: int | None = None, **read_options: Unpack[_Common]
) -> Dataset:
    """A Delta table or partitions of one, at `version` or else as it is now.

    Later commits change nothing. Takes the options of `read`.
    """
    version = None if version is None else whole_number("version", version, 0)
    refuse_unknown(read_options, _Common.__optional_keys__)
    return _open(paths, {"format": "delta", "delta_version": version}, **read_options)


def read_mds(paths: Paths, **read_options: Unpack[_Common]) -> Dataset:
    """MDS datasets, each named by its folder. Takes the options of `read`."""
    return read(paths, format="mds", **read_options)


def read_ipc(paths: Paths, **read_options: Unpack[_Common]) -> Dataset:
    """Arrow IPC files and streams. Takes the options of `read`."""
    return read(paths, format="ipc", **read_options)


def read_binary_files(paths: Paths, **read_options: Unpack[_Common]) -> Dataset:
    """One row of `path` and `bytes` for each file. Takes the options of `read`."""
    return read(paths, format="binary", **read_options)


def read_images(root: Paths, **read_options: Unpack[_Common]) -> Dataset:
    """`image`, `label` and `path` for each image, from a folder that has a folder for each class.

    Labels are numbered as by torchvision's `ImageFolder`. Takes the options of `read`.
    """
    return read(root, format="images", **read_options)


def read_webdataset(paths: Paths, **read_options: Unpack[_Common]) -> Dataset:
    """Tar archives: `__key__`, and a column for each extension. Takes the options of `read`."""
    return read(paths, format="webdataset", **read_options)


def read_jsonl(paths: Paths, *, field: str | None = None, **text_options: Unpack[_Text]) -> Dataset:
    """JSON objects: one a line, in one array, or in the array under the key `field`.

    Takes the options of `read`, and `text_encoding` and `skip_lines`.
    """
    return _open(paths, {"format": "jsonl", "field": field}, **text_options)


def read_text(paths: Paths, **text_options: Unpack[_Text]) -> Dataset:
    """One row of `text` for each line.

    Takes the options of `read`, and `text_encoding` and `skip_lines`.
    """
    return _open(paths, {"format": "text"}, **text_options)


def read_csv(
    paths: Paths,
    *,
    delimiter: str | None = None,
    quote: str | None = '"',
    escape: str | None = None,
    comment: str | None = None,
    header: bool = True,
    names: Sequence[str] | None = None,
    null_values: Sequence[str] = (),
    decimal: Literal[".", ","] | None = None,
    keep_blank_rows: bool = False,
    **text_options: Unpack[_Text],
) -> Dataset:
    """Delimited text. The delimiter and the decimal mark are detected unless they are given.

    Also takes the options of `read`, and `text_encoding` and `skip_lines`.
    """
    csv = {
        "delimiter": delimiter,
        "quote": quote or "none",
        "escape": escape,
        "comment": comment,
        "no_header": not header,
        "names": None if names is None else name_list(names),
        "null_values": name_list(null_values),
        "decimal": decimal,
        "keep_blank_rows": keep_blank_rows,
    }
    return _open(paths, {"format": "csv", "csv": csv}, **text_options)


def _open(paths: Paths, how: dict[str, Any], **options: Unpack[_Text]) -> Dataset:
    refuse_unknown(options, _Text.__optional_keys__)
    columns, schema = options.pop("columns", None), options.pop("schema", None)
    resources = encoded(memory=options.pop("memory", None), threads=options.pop("threads", None))
    how["storage_options"] = storage(options.pop("storage_options", None))
    if (shared := options.pop("manifest_dir", None)) is not None:
        how["manifest_dir"] = os.fsdecode(shared)
    if isinstance(schema, Mapping):
        how["types"] = [(name, of) for name, of in schema.items() if isinstance(of, str)]
        how["partial_schema"], schema = True, _arrow_types(schema)
    native = _native.Dataset.read(path_list(paths), encoded(**how, **options), schema, resources)
    return Dataset(native if columns is None else native.then(encoded(select=name_list(columns))))


def _arrow_types(types: Mapping[str, pa.DataType | str]) -> pa.Schema:
    import pyarrow as pa

    try:
        return pa.schema([(name, of) for name, of in types.items() if not isinstance(of, str)])
    except TypeError as error:
        raise InvalidError(f"schema= must map names to types: {error}") from None
