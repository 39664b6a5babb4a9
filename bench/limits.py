"""The seconds of the parts of a job that no tool can leave out. A row's limit is their sum."""

from collections.abc import Sequence
from functools import cache, partial
from math import isnan, nan
from pathlib import Path

from bench import minio
from bench.checks import WrongOutputError, check_count
from bench.launch import Trial
from bench.layouts import Layout
from bench.passes import full_pass
from bench.runner import Result, Runner, fastest
from bench.trials import limits, read
from bench.worker import Reading
from bench.workloads import Workload
from tests.support.servers import Minio

UPLOADS = 8


def _measure(runner: Runner, work: str, trial: Trial, count: int | None = None) -> Result:
    def check(_: Path, readings: list[Reading]) -> None:
        if count is not None:
            check_count(count, readings[0].evidence["count"])
        elif not readings[0].evidence["count"]:
            raise WrongOutputError("it made no bytes")

    return runner.measure("limit", work, trial, check)


@cache
def decoding(runner: Runner, workload: Workload) -> float:
    """By the faster of pyarrow and shardmill's own reader, with the rows thrown away."""
    work = f"{workload.name}, decoding"
    trial = partial(limits.decode_parquet, files=workload.files)
    own = full_pass(runner, "limit shardmill", work, read.shardmill, Layout.of(workload))
    return fastest(_measure(runner, work, trial, workload.rows), own).seconds


def own_pass(runner: Runner, work: str, layout: Layout) -> float:
    """For the formats that no peer decodes faster."""
    return full_pass(runner, "limit", f"{work}, decoding", read.shardmill, layout).seconds


def reading(runner: Runner, work: str, files: Sequence[Path]) -> float:
    size = sum(file.stat().st_size for file in files)
    return _measure(runner, f"{work}, reading", partial(limits.read, files=files), size).seconds


def writing(runner: Runner, ours: Result) -> float:
    """As many bytes as a run of shardmill wrote."""
    if isnan(size := ours.figure("output_bytes")):
        return nan
    trial = partial(limits.write, size=int(size))
    return _measure(runner, f"writing {size:,.0f} bytes", trial, int(size)).seconds


def compressing(runner: Runner, workload: Workload, extension: str) -> float:
    trial = partial(limits.zstd, source=str(workload.folder), extension=extension)
    return _measure(runner, f"{workload.name}, zstd of {extension}", trial).seconds


def serialising(runner: Runner, workload: Workload) -> float:
    trial = partial(limits.serialise, files=workload.files)
    return _measure(runner, f"{workload.name}, serialising", trial).seconds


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
    result = _measure(runner, f"{work}, transfer", trial, len(gets) + len(puts))
    minio.remove(server, "limit")
    return result.seconds
