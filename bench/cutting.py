"""The CPU time of guessing where a text file's chunks end, which no thread shows alone."""

import functools
import json
import subprocess
from pathlib import Path

from bench.checks import WrongOutputError

_EXAMPLE = "cut_records"


def seconds(file: Path) -> float:
    """It stands for all that is serial only while the guesses hold, so a wrong one is an error."""
    found = json.loads(subprocess.check_output([_program(), file]))
    if found["wrong"] or not found["guesses"]:
        raise WrongOutputError(f"{found['wrong']} of {found['guesses']} guesses were wrong")
    return float(found["seconds"])


@functools.cache
def _program() -> str:
    """Builds the example. `--workspace` selects the features that the wheel is built with."""
    build = f"cargo build --release --workspace --locked --example {_EXAMPLE} --message-format json"
    messages = subprocess.check_output(build.split(), cwd=Path(__file__).parents[1], text=True)
    programs = (json.loads(line).get("executable") for line in messages.splitlines())
    return str(next(filter(None, programs)))
