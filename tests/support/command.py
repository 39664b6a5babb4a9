"""Runs the installed `shardmill` command."""

import contextlib
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

PROGRAM = Path(sys.executable).with_name("shardmill")
PATIENCE = 120


def command_line(*arguments):
    return [str(PROGRAM), *map(str, arguments)]


def run(*arguments, status=0, **options):
    done = subprocess.run(
        command_line(*arguments), capture_output=True, text=True, timeout=PATIENCE, **options
    )
    assert done.returncode == status, done.stderr
    assert "panicked" not in done.stderr and "Traceback" not in done.stderr
    return done


def failure(*arguments, **options):
    """The message of a command that must fail."""
    return run(*arguments, status=1, **options).stderr


def convert(source, out, *flags, **options):
    """The report of a conversion that must succeed."""
    return json.loads(run("convert", source, "-o", out, "--json", *flags, **options).stdout)


@contextlib.contextmanager
def started(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    with subprocess.Popen(command_line(*arguments), **options) as process:
        try:
            yield process
        finally:
            process.kill()


def limit_files_to(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def wait_until(condition, process):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.01)
            raise AssertionError(f"the command ended early: {process.stderr.read()}")


# A child's peak starts from its parent's size, so a bare interpreter stands between it and pytest.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def peak_mib(*arguments):
    line = [sys.executable, "-c", _MEASURE, *command_line(*arguments)]
    peak = int(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)
    return peak / (1 << 20 if sys.platform == "darwin" else 1 << 10)
