"""A server that runs as a child process."""

import contextlib
import http.client
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

STARTUP_SECONDS = 120


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class ProcessServer:
    health_path = "/"

    def command(self, port, folder):
        """The arguments and extra environment; `folder` is removed when the server stops."""
        raise NotImplementedError

    def prepare(self):
        """Runs once the server answers."""

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="test-server-")))
            port = free_port()
            arguments, env = self.command(port, folder)
            with open(folder / "log", "wb") as log:
                process = subprocess.Popen(
                    arguments,
                    env={**os.environ, **env},
                    cwd=folder,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
            stack.callback(process.wait)
            stack.callback(process.kill)
            deadline = time.monotonic() + STARTUP_SECONDS
            while not self._answers(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    output = (folder / "log").read_text(errors="replace")
                    raise RuntimeError(f"{type(self).__name__} did not start:\n{output}")
                time.sleep(0.05)
            self.origin = f"http://127.0.0.1:{port}"
            self.prepare()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def _answers(self, port):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as probe:
            try:
                probe.request("GET", self.health_path)
                return probe.getresponse().status < 500
            except (OSError, http.client.HTTPException):
                return False
