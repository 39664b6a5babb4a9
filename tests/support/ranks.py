"""Runs a function of the tests on several processes, as torchrun would."""

import contextlib
import os
import socket
import subprocess
import sys

from tests.support.paths import ROOT


@contextlib.contextmanager
def started(ranks, command, **options):
    """The processes, which are killed at the end."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
    shared |= {"OMP_NUM_THREADS": 1, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
    with contextlib.ExitStack() as stack:
        processes = []
        for rank in range(ranks):
            own = {**shared, "RANK": rank, "LOCAL_RANK": rank}
            env = {**os.environ, **{name: str(value) for name, value in own.items()}}
            processes.append(stack.enter_context(subprocess.Popen(command, env=env, **options)))
            stack.callback(processes[-1].kill)
        yield processes


def run_on(ranks, function, folder):
    """Calls `function(folder)` on each rank, and fails if it does on any."""
    code = (
        f"import pathlib, sys; from {function.__module__} import {function.__name__} as function; "
        "function(pathlib.Path(sys.argv[1]))"
    )
    with started(ranks, [sys.executable, "-c", code, folder], cwd=ROOT) as processes:
        assert [process.wait() for process in processes] == [0] * ranks
