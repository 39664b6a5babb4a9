"""The progress line of a long write from Python."""

import io

import pytest

import shardmill as sm
from shardmill._convert import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize("screen", [Terminal, Notebook, io.StringIO])
def test_progress_shows_where_somebody_watches(source, out, monkeypatch, screen):
    monkeypatch.setattr(progress, "_QUIET_FOR", 0)
    monkeypatch.setattr("sys.stderr", stream := screen())
    sm.read(source).write_mds(out)
    assert ("rows/s" in stream.getvalue()) == (screen is not io.StringIO)
