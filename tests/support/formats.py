"""The same rows in every input format, written by other libraries."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

CODECS = {
    "gz": lambda data: gzip.compress(data, 1),
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "bz2": lambda data: bz2.compress(data, 1),
    "xz": lambda data: lzma.compress(data, preset=0),
}


@dataclass(frozen=True)
class Format:
    name: str
    extension: str
    write: Callable[[list[dict]], bytes]
    # The row that shardmill gives for a row that was written.
    read_back: Callable[[dict], dict] = dict
    sequential: bool = True

    def save(self, rows, folder, stem="rows"):
        folder.mkdir(parents=True, exist_ok=True)
        file = folder / f"{stem}.{self.extension}"
        file.write_bytes(self.write(rows))
        return file

    def expected(self, rows):
        return [self.read_back(row) for row in rows]


def sample_rows(count, start=0, width=10):
    return [
        {"id": n, "text": f'é "{n}",\n' + "x" * (n * 7919 % width)}
        for n in range(start, start + count)
    ]


def tar(members, **options):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", **options) as archive:
        for name, data in members:
            info = name if isinstance(name, tarfile.TarInfo) else tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


def _arrow(write):
    def written(rows):
        out = io.BytesIO()
        write(pa.Table.from_pylist(rows), out)
        return out.getvalue()

    return written


def _ipc(new, **options):
    def write(table, out):
        with new(out, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(table, max_chunksize=37)

    return _arrow(write)


def _delimited(delimiter):
    options = pyarrow.csv.WriteOptions(delimiter=delimiter)
    return _arrow(lambda table, out: pyarrow.csv.write_csv(table, out, options))


def _lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def _webdataset(rows):
    files = (("cls", "id"), ("txt", "text"))
    return tar((f"{r['id']}.{ext}", str(r[name]).encode()) for r in rows for ext, name in files)


FORMATS = {
    "parquet": Format("parquet", "parquet", _arrow(pq.write_table), sequential=False),
    "jsonl": Format("jsonl", "jsonl", _lines),
    "json-array": Format("jsonl", "json", lambda rows: json.dumps(rows, indent=1).encode()),
    "jsonl-utf16": Format("jsonl", "ndjson", lambda rows: _lines(rows).decode().encode("utf-16")),
    "csv": Format("csv", "csv", _delimited(",")),
    "tsv": Format("tsv", "TSV", _delimited("\t")),
    "ipc-file": Format("ipc", "feather", _ipc(pa.ipc.new_file, compression="lz4")),
    "ipc-stream": Format("ipc", "arrow", _ipc(pa.ipc.new_stream)),
    "text": Format("text", "txt", _lines, lambda row: {"text": json.dumps(row)}),
    "webdataset": Format(
        "webdataset",
        "tar",
        _webdataset,
        lambda row: {"__key__": str(row["id"]), "cls": row["id"], "txt": row["text"]},
    ),
}
