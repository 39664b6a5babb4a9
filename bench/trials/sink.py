"""Parquet files into one file, in order. `compression=None` leaves the codec to the tool."""

from bench.worker import Worker


def shardmill(worker: Worker, *, source: str, extension: str, compression: str | None) -> None:
    import shardmill as sm

    file = _destination(worker, extension)
    options = {"compression": compression} if compression else {}
    with worker.timed():
        write = getattr(sm.read_parquet(source, threads=2), f"write_{extension}")
        write(file, **options)


def polars(worker: Worker, *, source: str, extension: str, compression: str | None) -> None:
    import polars as pl

    file = _destination(worker, extension)
    with worker.timed():
        frame = pl.scan_parquet(source)
        if extension == "csv":
            frame.sink_csv(file)
        elif extension == "jsonl":
            frame.sink_ndjson(file)
        elif compression:
            frame.sink_parquet(file, compression="zstd", compression_level=_zstd_level(compression))
        else:
            # Polars cannot copy column chunks. Snappy gives the same codec, and beats its default.
            frame.sink_parquet(file, compression="snappy")


def duckdb(worker: Worker, *, source: str, extension: str, compression: str | None) -> None:
    import duckdb

    file = _destination(worker, extension)
    options = {"csv": "FORMAT csv", "jsonl": "FORMAT json", "parquet": "FORMAT parquet"}[extension]
    if compression:
        options += f", COMPRESSION zstd, COMPRESSION_LEVEL {_zstd_level(compression)}"
    connection = duckdb.connect(config={"threads": 2, "autoinstall_known_extensions": False})
    query = f"COPY (FROM read_parquet({_quote(f'{source}/*.parquet')})) TO {_quote(file)}"
    with worker.timed():
        connection.execute(f"{query} ({options})")


def _destination(worker: Worker, extension: str) -> str:
    worker.out.mkdir()
    return str(worker.out / f"all.{extension}")


def _zstd_level(compression: str) -> int:
    return int(compression.removeprefix("zstd:"))


def _quote(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
