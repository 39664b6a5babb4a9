"""The CPU time of cutting a text file into records, which no thread of the engine shows alone."""

import functools
import json
import subprocess
from pathlib import Path

from bench.checks import WrongOutputError

_EXAMPLE = "cut_records"


def seconds(file: Path, rows: int) -> float:
    """`rows` is what the file holds. A header, or a line break in a cell, adds to its lines."""
    found = json.loads(subprocess.check_output([_program(), file]))
    if found["lines"] < rows:
        raise WrongOutputError(f"{_EXAMPLE} found {found['lines']:,} lines for {rows:,} rows")
    return float(found["seconds"])


@functools.cache
def _program() -> str:
    """Builds the example. `--workspace` selects the features that the wheel is built with."""
    build = f"cargo build --release --workspace --locked --example {_EXAMPLE} --message-format json"
    messages = subprocess.check_output(build.split(), cwd=Path(__file__).parents[1], text=True)
    programs = (json.loads(line).get("executable") for line in messages.splitlines())
    return str(next(filter(None, programs)))
