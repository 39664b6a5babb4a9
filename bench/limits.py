"""The seconds of the parts of a job that no tool can leave out. A row's limit is their sum.

None of them is timed with shardmill.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from math import isnan, nan
from pathlib import Path

from bench import minio
from bench.checks import Check, WrongOutputError, check_count
from bench.launch import Trial
from bench.runner import Result, Runner
from bench.trials import limits
from bench.worker import Reading
from bench.workloads import Workload
from tests.support.servers import Minio

UPLOADS = 8


def _check(count: int | None = None) -> Check:
    def check(_: Path, readings: list[Reading]) -> None:
        if count is not None:
            check_count(count, readings[0].evidence["count"])
        elif not readings[0].evidence["count"]:
            raise WrongOutputError("it made no bytes")

    return check


def _measure(
    runner: Runner, work: str, trial: Callable[..., None], size: int | None = None
) -> float:
    """`trial` takes the number of `copies`, and counts `size` bytes for each."""

    def setup(copies: int) -> tuple[Trial, Check]:
        return partial(trial, copies=copies), _check(size and size * copies)

    return runner.measure_copies("limit", work, setup, repeat=1).seconds


@cache
def decoding(runner: Runner, workload: Workload) -> float:
    return reading(runner, workload.name, workload.files) + expanding(runner, workload)


@cache
def expanding(runner: Runner, workload: Workload) -> float:
    trial = partial(limits.expand_snappy, files=workload.files)
    return _measure(runner, f"{workload.name}, expanding", trial)


def gunzipping(runner: Runner, work: str, files: Sequence[Path]) -> float:
    return _measure(runner, f"{work}, expanding", partial(limits.gunzip, files=files))


def reading(runner: Runner, work: str, files: Sequence[Path]) -> float:
    size = sum(file.stat().st_size for file in files)
    return _measure(runner, f"{work}, reading", partial(limits.read, files=files), size)


def writing(runner: Runner, ours: Result) -> float:
    """As many bytes as a run of shardmill wrote."""
    if isnan(size := ours.figure("output_bytes")):
        return nan
    work, trial = f"writing {size:,.0f} bytes", partial(limits.write, size=int(size))
    return runner.measure_rounds("limit", work, trial, _check(int(size)), repeat=1).seconds


def compressing(runner: Runner, workload: Workload, extension: str) -> float:
    trial = partial(limits.zstd, source=str(workload.folder), extension=extension)
    return _measure(runner, f"{workload.name}, zstd of {extension}", trial)


def serialising(runner: Runner, workload: Workload) -> float:
    trial = partial(limits.serialise, files=workload.files)
    return _measure(runner, f"{workload.name}, serialising", trial)


def transferring(runner: Runner, work: str, server: Minio, prefix: str, sent: float = 0) -> float:
    """Fetching all under `prefix`, and sending `sent` bytes."""
    if isnan(sent):
        return nan

    def signed(action: str, key: str) -> str:
        place = {"Bucket": server.bucket, "Key": key}
        return str(server.client.generate_presigned_url(action, place))

    gets = [signed("get_object", key) for key in server.keys(f"{prefix}/")]
    puts = [signed("put_object", f"limit/{number}") for number in range(UPLOADS if sent else 1)]
    trial = partial(limits.transfer, gets=gets, puts=puts, size=int(sent))
    result = runner.measure("limit", f"{work}, transfer", trial, _check(len(gets) + len(puts)))
    minio.remove(server, "limit")
    return result.seconds
