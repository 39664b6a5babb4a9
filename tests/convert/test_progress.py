"""A long job shows its progress: a bar where somebody watches, and otherwise lines in the log."""

import contextlib
import io
import itertools
import os
import pty
import re
import subprocess
import threading
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pytest

import shardmill as sm
from shardmill._convert import progress
from tests.support.buckets import Bucket
from tests.support.command import PATIENCE, run, started
from tests.support.servers import Hold


class Log(io.StringIO):
    def __init__(self) -> None:
        super().__init__()
        self.changed = threading.Condition()

    def write(self, text: str) -> int:
        with self.changed:
            self.changed.notify_all()
            return super().write(text)

    def wait_for(self, condition: Callable[[str], object]) -> None:
        with self.changed:
            assert self.changed.wait_for(lambda: condition(self.getvalue()), PATIENCE)


class Terminal(Log):
    def isatty(self) -> bool:
        return True


class Jupyter(Log):
    __module__ = "ipykernel.iostream"


class Databricks(Jupyter):
    __module__ = "dbruntime.DatabricksOutStream"


def use_stderr(monkeypatch: pytest.MonkeyPatch, stream: object, seconds_a_tick: int) -> None:
    """The clock moves by `seconds_a_tick` each time that it is read."""
    monkeypatch.setattr(progress, "monotonic", itertools.count(step=seconds_a_tick).__next__)
    monkeypatch.setattr("sys.stderr", stream)


@pytest.mark.parametrize("sink", ["write_mds", "write_parquet"])
def test_python_logs_every_30_seconds_while_nothing_advances(
    out: Path, monkeypatch: pytest.MonkeyPatch, sink: str
) -> None:
    def stalled(batch: pa.RecordBatch) -> pa.RecordBatch:
        log.wait_for(lambda text: text.count("\n") >= 3)
        return batch

    use_stderr(monkeypatch, log := Log(), 10)
    getattr(sm.from_arrow(pa.table({"a": [1]})).map_batches(stalled), sink)(out)
    assert log.getvalue().splitlines()[:3] == [
        f"progress: 0 rows, {time} elapsed" for time in ("30s", "1m 00s", "1m 30s")
    ]
    assert "\r" not in log.getvalue()


@pytest.mark.parametrize("screen", [Log, Terminal])
def test_a_short_write_prints_nothing(
    source: Path, out: Path, monkeypatch: pytest.MonkeyPatch, screen: type[Log]
) -> None:
    use_stderr(monkeypatch, stream := screen(), 0)
    sm.read(source).write_mds(out)
    assert stream.getvalue() == ""


def test_a_terminal_gets_a_bar_that_is_removed_at_the_end(
    source: Path, out: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    use_stderr(monkeypatch, terminal := Terminal(), 2)
    sm.read(source).write_mds(out)
    assert re.search(r"\r█+ 100%  1,200 rows[^\r\n]*\r +\r$", terminal.getvalue())


@pytest.mark.parametrize("notebook", [Jupyter, Databricks])
def test_a_notebook_has_its_bar_before_the_first_row(
    source: Path, out: Path, monkeypatch: pytest.MonkeyPatch, notebook: type[Log]
) -> None:
    use_stderr(monkeypatch, cell := notebook(), 0)
    seen: list[str] = []
    sm.read(source).map_batches(lambda batch: seen.append(cell.getvalue()) or batch).write_mds(out)
    assert re.match(r"\r░+ +0 rows", seen[0])


def test_an_unusable_stderr_does_not_fail_a_write(
    source: Path, out: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    (closed := io.StringIO()).close()
    for stream in (closed, None, object()):
        use_stderr(monkeypatch, stream, 60)
        assert sm.read(source).write_mds(out, overwrite=True).rows == 1200


def test_the_command_logs_while_its_input_stalls(out: Path) -> None:
    arguments = ["convert", "-", "--from", "jsonl", "-o", out, "--progress", "0.05"]
    with started(*arguments, stdin=subprocess.PIPE) as process:
        for _ in range(3):
            assert re.fullmatch(r"progress: 0 rows, \d+s elapsed\n", process.stderr.readline())
        assert "1 row" in process.communicate('{"a": 1}\n', PATIENCE)[0]


@pytest.mark.parametrize(
    ("held", "line"),
    [("list-type", r"progress: 0 rows, "), (r"\.mds", r"progress: 100%, 1,200 rows, .* rows/s, ")],
    ids=["listing", "upload"],
)
def test_the_command_logs_while_the_store_stalls(
    source: Path, s3: Bucket, held: str, line: str
) -> None:
    url = s3.upload(source, "in")
    s3.proxy.inject(hold := Hold(), method=None, path=held)
    with started("convert", url, "-o", s3.url("out"), "--progress", "0.05") as process:
        assert hold.arrived.wait(PATIENCE)
        assert any(re.match(line, text) for text in process.stderr)
        hold.release.set()
        assert "1,200 rows" in process.communicate(timeout=PATIENCE)[0]


@pytest.mark.parametrize("seconds", ["0", "3600", "1e18"])
def test_a_job_shorter_than_the_interval_logs_nothing(
    source: Path, out: Path, seconds: str
) -> None:
    assert "progress" not in run("convert", source, "-o", out, "--progress", seconds).stderr


@pytest.mark.parametrize(("seconds", "has_bar"), [("0", False), ("5", True)])
def test_progress_0_hides_the_bar(source: Path, out: Path, seconds: str, has_bar: bool) -> None:
    ours, theirs = pty.openpty()
    arguments, shown = ["convert", source, "-o", out, "--progress", seconds], b""
    with started(*arguments, stderr=theirs, env={**os.environ, "TERM": "xterm"}) as process:
        os.close(theirs)
        # Linux ends a terminal with an error instead of an empty read.
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while chunk := terminal.read(4096):
                shown += chunk
        assert process.wait() == 0
    assert (b"listing" in shown) == has_bar and b"progress" not in shown


@pytest.mark.parametrize("seconds", ["-1", "nan", "inf", "1e30", "30s", ""])
def test_a_bad_interval_is_refused(source: Path, out: Path, seconds: str) -> None:
    refused = run("convert", source, "-o", out, "--progress", seconds, status=2)
    assert "a number of seconds" in refused.stderr and not out.exists()
