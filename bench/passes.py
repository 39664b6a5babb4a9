"""Measure a tool's first batch, or its full pass, over a layout."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from bench.checks import Check, check_count, check_row
from bench.launch import Trial
from bench.layouts import Layout
from bench.runner import Result, Runner
from bench.trials import read
from bench.worker import Reading


def first_batch(
    runner: Runner, tool: str, work: str, reader: read.Reader, layout: Layout
) -> Result:
    def check(_: Path, readings: list[Reading]) -> None:
        check_row(0, layout.first_row, readings[0].evidence["first_row"])

    trial = partial(read.first_batch, reader=reader, source=str(layout.path))
    return runner.measure(tool, work, trial, check)


def full_pass(
    runner: Runner,
    tool: str,
    work: str,
    reader: read.Reader,
    layout: Layout,
    *,
    url: str | None = None,
    env: Mapping[str, str] | None = None,
) -> Result:
    """`url` names a remote copy of the layout, to be read in its place."""
    trial = partial(read.full_pass, reader=reader, source=url or str(layout.path))
    return runner.measure(tool, work, trial, partial(_check_pass, layout), env=env)


def long_pass(
    runner: Runner, tool: str, work: str, reader: read.Reader, layout: Callable[[int], Layout]
) -> Result:
    """Over enough copies of the rows to time well. `layout` takes their number."""

    def setup(copies: int) -> tuple[Trial, Check]:
        files = layout(copies)
        trial = partial(read.full_pass, reader=reader, source=str(files.path))
        return trial, partial(_check_pass, files)

    return runner.measure_copies(tool, work, setup)


def repeated_pass(
    runner: Runner, tool: str, work: str, reader: read.Reader, layout: Layout
) -> Result:
    """Over the same files, often enough to time well."""
    trial = partial(read.full_pass, reader=reader, source=str(layout.path))
    return runner.measure_rounds(tool, work, trial, partial(_check_pass, layout))


def _check_pass(layout: Layout, _: Path, readings: list[Reading]) -> None:
    evidence = readings[0].evidence
    check_count(layout.rows, evidence["rows"])
    check_row(layout.rows - 1, layout.last_row, evidence["last_row"])
