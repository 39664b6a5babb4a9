"""The bare parts of a job, each on two threads that wait for no order."""

import http.client
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from bench.trials.mds import _rows
from bench.worker import Worker

THREADS = 2
BUFFER_BYTES = 1 << 20
FILE_BYTES = 64 << 20

T = TypeVar("T")


def _timed_sum(worker: Worker, work: Callable[[T], int], items: Iterable[T]) -> None:
    with worker.timed(), ThreadPoolExecutor(THREADS) as pool:
        worker.reading.evidence["count"] = sum(pool.map(work, items))


def _file_sizes(total: int) -> list[int]:
    """An even number of near-equal files, none larger than a shard."""
    count = THREADS * -(-total // (THREADS * FILE_BYTES))
    return [total * (number + 1) // count - total * number // count for number in range(count)]


def expand_snappy(worker: Worker, *, files: Sequence[Path], copies: int) -> None:
    """The bytes that the files' pages hold, in pieces of a page's usual size."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    codec, pieces = pa.Codec("snappy"), []
    for file in files:
        plain = pa.BufferOutputStream()
        pq.write_table(pq.read_table(file), plain, compression="none")
        data = memoryview(plain.getvalue())
        pages = (data[at : at + BUFFER_BYTES] for at in range(0, len(data), BUFFER_BYTES))
        pieces += [(codec.compress(page), len(page)) for page in pages]
    _timed_sum(worker, lambda piece: len(codec.decompress(*piece)), pieces * copies)


def gunzip(worker: Worker, *, files: Sequence[Path], copies: int) -> None:
    import pyarrow as pa

    _timed_sum(worker, lambda file: _drain(pa.input_stream(file)), [*files] * copies)


def _drain(file: Any) -> int:
    buffer = bytearray(BUFFER_BYTES)
    with file:
        return sum(iter(lambda: file.readinto(buffer), 0))


def read(worker: Worker, *, files: Sequence[Path], copies: int) -> None:
    _timed_sum(worker, lambda file: _drain(file.open("rb", buffering=0)), [*files] * copies)


def write(worker: Worker, *, size: int) -> None:
    buffer = memoryview(os.urandom(BUFFER_BYTES))
    worker.out.mkdir()

    def one(numbered: tuple[int, int]) -> int:
        number, length = numbered
        with (worker.out / str(number)).open("wb", buffering=0) as file:
            return sum(file.write(buffer[: length - at]) for at in range(0, length, BUFFER_BYTES))

    _timed_sum(worker, one, enumerate(_file_sizes(size)))


def zstd(worker: Worker, *, source: str, extension: str, copies: int) -> None:
    """Level 3 over the bytes that the output has when it is not compressed."""
    import pyarrow as pa

    import shardmill as sm

    if extension == "mds":
        sm.read_parquet(source).write_mds(worker.out)
    else:
        worker.out.mkdir()
        sm.read_parquet(source).write_parquet(worker.out / "all.parquet", compression="none")
    files = [memoryview(file.read_bytes()) for file in worker.out.glob(f"*.{extension}")]
    # The size of an MDS frame, and of a Parquet page.
    step = 4 << 20 if extension == "mds" else 1 << 20
    pieces = [file[at : at + step] for file in files for at in range(0, len(file), step)]
    _timed_sum(worker, lambda piece: len(pa.Codec("zstd", 3).compress(piece)), pieces * copies)


def serialise(worker: Worker, *, files: Sequence[Path], copies: int) -> None:
    """Python's quickest way from a dict to bytes, on the one thread that a loop has."""
    import marshal

    rows = [row for file in files for row in _rows(file)] * copies
    with worker.timed():
        worker.reading.evidence["count"] = sum(map(len, map(marshal.dumps, rows)))


def transfer(worker: Worker, *, gets: Sequence[str], puts: Sequence[str], size: int) -> None:
    """Fetches signed URLs, and sends `size` bytes to others, with no checksum."""
    body = memoryview(os.urandom(size // len(puts)))

    def one(request: tuple[str, str]) -> int:
        method, url = request[0], urlsplit(request[1])
        connection = http.client.HTTPConnection(url.netloc)
        connection.request(method, f"{url.path}?{url.query}", body if method == "PUT" else None)
        reply, buffer = connection.getresponse(), bytearray(BUFFER_BYTES)
        while reply.readinto(buffer):
            pass
        return int(reply.status == 200)

    _timed_sum(worker, one, [*(("GET", url) for url in gets), *(("PUT", url) for url in puts)])
