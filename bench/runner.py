"""Turn a trial into a result: repeat it, check each output, and remember what the peers scored."""

import json
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from math import isnan, nan
from pathlib import Path
from statistics import median
from typing import Any

from bench import cache, neprr, scratch, workloads
from bench.checks import Check, WrongOutputError
from bench.launch import Trial, TrialError, launch
from bench.worker import Reading, repeatedly
from bench.workloads import Workload

CORES = 2
TOOLS = ["shardmill", "mosaicml", "neprr", "litdata", "polars", "pyarrow", "duckdb", "ray", "limit"]
TOOLS += ["tokenizers", "gigatoken", "datatrove", "zephon", "torchvision", "webdataset", "pillow"]
SLOW_SECONDS = 5
LEAST_SECONDS = 2
# Few numbers, since each needs input of its own.
COPIES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
TMPFS = "/dev/shm"
# Output on tmpfs takes memory that the system cannot reclaim.
MOST_OUTPUT_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 3


@dataclass(frozen=True)
class Result:
    """Median time and highest memory over the runs. NaN stands for what was not measured."""

    tool: str
    seconds: float = nan
    peak_mib: float = nan
    figures: dict[str, float] = field(default_factory=dict)
    # How many copies of the work a run did. The seconds and the figures are those of one.
    copies: int = 1

    def figure(self, name: str) -> float:
        return self.figures.get(name, nan)


def per_copy(whole: Result, copies: int) -> Result:
    figures = {name: value / copies for name, value in whole.figures.items()}
    return Result(whole.tool, whole.seconds / copies, whole.peak_mib, figures, copies)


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

    def measure_copies(
        self,
        tool: str,
        work: str,
        setup: Callable[[int], tuple[Trial, Check]],
        *,
        seconds: float = LEAST_SECONDS,
        repeat: int | None = None,
        copies: int | None = None,
        output_grows: bool = True,
        **options: Any,
    ) -> Result:
        """Measures so many `copies` of the work, or as many as last `seconds` and fit in memory.

        `setup` takes their number.
        """
        label = f"{tool}: {work}, in copies"
        if saved := self._saved(tool, label):
            return saved

        def measure(copies: int, size: float = 0) -> Result:
            name = f"{work}, {copies} copies"
            how = {"repeat": 1, "output_bytes": copies * size, **options}
            return self.measure(tool, name, *setup(copies), **how)

        copies, least = (copies, 0.0) if copies else (1, seconds * min(self.scale, 1))
        runs = [measure(copies)]
        size = runs[0].figure("output_bytes") / copies if output_grows else 0
        most = max((count for count in COPIES if count * size <= MOST_OUTPUT_BYTES), default=1)
        while runs[0].seconds < least and copies < most:
            enough = 1.1 * copies * least / runs[0].seconds
            copies = next(count for count in COPIES if count >= min(enough, most))
            runs = [measure(copies, size)]
        count = repeat or self.repeat or _runs_for(runs[0].seconds)
        while len(runs) < count and not isnan(runs[-1].seconds):
            runs.append(measure(copies, size))
        if isnan(runs[-1].seconds):
            return Result(tool)
        return self._save(label, per_copy(summarize(runs), copies))

    def measure_rounds(
        self, tool: str, work: str, trial: Trial, check: Check, **options: Any
    ) -> Result:
        """Repeats work on the same input, in one process, until the run is long enough."""

        def setup(times: int) -> tuple[Trial, Check]:
            return partial(repeatedly, trial=trial, times=times), check

        result = self.measure_copies(tool, work, setup, output_grows=False, **options)
        # They are of the last round alone, so nothing was to be divided.
        figures = {name: value * result.copies for name, value in result.figures.items()}
        return replace(result, figures=figures)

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
        output_bytes: float = 0,
    ) -> Result:
        """`tool` may carry a variant after a space. With `work`, it names the saved result.

        `output_bytes` is the size that the output is expected to have.
        """
        name = tool.split()[0]
        label = f"{tool}: {work}"
        if saved := self._saved(tool, label):
            return saved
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
                        trial,
                        python=python,
                        processes=processes,
                        folder=folder,
                        env=env,
                        output_bytes=0 if isnan(output_bytes) else int(output_bytes),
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
                if not _is_peer(tool):
                    raise
                print(f"{label} crashed, and runs again: {error}", file=sys.stderr)
                return run_once()

        try:
            runs = [run()]
            repeat = repeat or self.repeat or _runs_for(runs[0].seconds)
            runs += [run() for _ in range(repeat - 1)]
        except (TrialError, WrongOutputError) as error:
            print(f"{label} failed: {error}", file=sys.stderr)
            self.failures.append(label)
            return Result(tool)
        return self._save(label, summarize(runs))

    def _file(self, label: str) -> Path:
        return cache.scale_folder(self.scale) / "results" / re.sub(r"\W+", "-", label)

    def _saved(self, tool: str, label: str) -> Result | None:
        if _is_peer(tool) and self.reuse_peers and self._file(label).exists():
            return Result(**json.loads(self._file(label).read_text()))
        return None

    def _save(self, label: str, result: Result) -> Result:
        if _is_peer(result.tool):
            self._file(label).parent.mkdir(parents=True, exist_ok=True)
            self._file(label).write_text(json.dumps(asdict(result)))
        return result


def _is_peer(tool: str) -> bool:
    return tool.split()[0] not in ("shardmill", "limit")


def _runs_for(seconds: float) -> int:
    """Short runs vary the most."""
    return 1 if seconds > SLOW_SECONDS else 3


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
