"""Turn a trial into a result: repeat it, check each output, and remember what the peers scored."""

import json
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from math import isnan, nan
from pathlib import Path
from statistics import median

from bench import cache, neprr, scratch, workloads
from bench.checks import Check, WrongOutputError
from bench.launch import Trial, TrialError, launch
from bench.worker import Reading
from bench.workloads import Workload

CORES = 2
TOOLS = ["shardmill", "mosaicml", "neprr", "litdata", "polars", "pyarrow", "duckdb", "ray", "limit"]
TOOLS += ["tokenizers", "gigatoken", "datatrove", "zephon", "torchvision", "webdataset", "pillow"]
SLOW_SECONDS = 5
TMPFS = "/dev/shm"


@dataclass(frozen=True)
class Result:
    """Median time and highest memory over the runs. NaN stands for what was not measured."""

    tool: str
    seconds: float = nan
    peak_mib: float = nan
    figures: dict[str, float] = field(default_factory=dict)

    def figure(self, name: str) -> float:
        return self.figures.get(name, nan)


def fastest(*results: Result) -> Result:
    return min(results, key=lambda result: (isnan(result.seconds), result.seconds))


@dataclass(eq=False)
class Runner:
    scale: float
    workload_names: Sequence[str]
    tools: Sequence[str]
    repeat: int | None
    reuse_peers: bool
    failures: list[str] = field(default_factory=list)

    def workloads(self, *among: str) -> Iterator[Workload]:
        """The workloads that the user chose, and that are `among` these if any are named."""
        for name in self.workload_names:
            if name in among or not among:
                yield workloads.load(name, self.scale)

    def measure(
        self,
        tool: str,
        work: str,
        trial: Trial,
        check: Check,
        *,
        processes: int = 1,
        env: Mapping[str, str] | None = None,
        watch_scratch: bool = False,
        repeat: int | None = None,
    ) -> Result:
        """`tool` may carry a variant after a space. With `work`, it names the saved result."""
        name = tool.split()[0]
        label = f"{tool}: {work}"
        saved = cache.scale_folder(self.scale) / "results" / re.sub(r"\W+", "-", label)
        is_peer = name not in ("shardmill", "limit")
        if is_peer and self.reuse_peers and saved.exists():
            return Result(**json.loads(saved.read_text()))
        if name not in self.tools:
            return Result(tool)

        print(label, file=sys.stderr)
        python = neprr.python() if name == "neprr" else Path(sys.executable)
        env = {"OMP_NUM_THREADS": str(CORES), **(env or {})}

        def run_once() -> Result:
            with tempfile.TemporaryDirectory(prefix="bench-", dir=TMPFS) as path:
                folder = Path(path)
                watcher = scratch.peak_bytes(folder / "tmp") if watch_scratch else nullcontext()
                with watcher as kept:
                    readings = launch(
                        trial, python=python, processes=processes, folder=folder, env=env
                    )
                check(folder / "out", readings)
                result = _combine(tool, readings)
                result.figures["output_bytes"] = scratch.size(folder / "out")
            if kept:
                result.figures["scratch_bytes"] = kept.result()
                result.figures["disk_bytes"] = sum(reading.disk_bytes for reading in readings)
            return result

        def run() -> Result:
            try:
                return run_once()
            except TrialError as error:
                # A peer's sporadic crash should not void a suite. One of shardmill's must.
                if not is_peer:
                    raise
                print(f"{label} crashed, and runs again: {error}", file=sys.stderr)
                return run_once()

        try:
            runs = [run()]
            repeat = self.repeat or repeat or _runs_for(name, runs[0].seconds)
            runs += [run() for _ in range(repeat - 1)]
        except (TrialError, WrongOutputError) as error:
            print(f"{label} failed: {error}", file=sys.stderr)
            self.failures.append(label)
            return Result(tool)
        result = summarize(runs)
        if is_peer:
            saved.parent.mkdir(parents=True, exist_ok=True)
            saved.write_text(json.dumps(asdict(result)))
        return result


def _runs_for(tool: str, seconds: float) -> int:
    """Short runs vary the most. The peers that import torch take seconds to start."""
    if seconds > SLOW_SECONDS:
        return 1
    return 5 if seconds < 1 and tool not in ("mosaicml", "neprr", "litdata", "ray") else 3


def _combine(tool: str, readings: list[Reading]) -> Result:
    return Result(
        tool,
        seconds=max(one.end for one in readings) - min(one.start for one in readings),
        peak_mib=sum(one.peak_mib for one in readings),
        figures={name: sum(one.figures[name] for one in readings) for name in readings[0].figures},
    )


def summarize(runs: Sequence[Result]) -> Result:
    return Result(
        runs[0].tool,
        seconds=median(run.seconds for run in runs),
        peak_mib=max(run.peak_mib for run in runs),
        figures={name: max(run.figures[name] for run in runs) for name in runs[0].figures},
    )
