"""The user's own reader, run lazily."""

import collections
import os
import signal
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import shardmill as sm
from tests.support import reference
from tests.support.folders import save

MIB = 1 << 20


@pytest.fixture
def files(tmp_path):
    return save({f"{name}.bin": name.encode() * 10 for name in "abcd"}, tmp_path / "in")


def letter(file):
    return file.read(1).decode()


def test_the_first_block_arrives_before_the_second_is_made(files):
    received = threading.Event()

    def reader(file):
        yield {"n": [1]}
        assert received.wait(60)
        yield {"n": [2]}

    batches = sm.read_files(files, reader).iter_batches()
    assert next(batches)["n"].tolist() == [1]
    received.set()
    assert len(list(batches)) == 7


def test_a_generator_runs_ahead_only_as_far_as_the_budget(files):
    made = []

    def reader(file):
        for _ in range(100):
            made.append(file.path)
            yield {"block": np.zeros((1, MIB), np.uint8)}

    for taken, _ in enumerate(
        sm.read_files(files, reader, memory="32MiB", threads=2).iter_batches(), 1
    ):
        assert len(made) <= taken + 20
    assert len(made) == 400


def test_each_file_is_read_once_though_the_schema_is_asked_for(files, out):
    runs = collections.Counter()

    def reader(file):
        runs[file.path] += 1
        yield {"letter": [letter(file)], "size": [file.size]}

    dataset = sm.read_files(files, reader)
    assert dataset.schema.names == ["letter", "size"]
    dataset.select("letter").write_mds(out)
    assert [row["letter"] for row in reference.read(out)] == list("abcd")
    assert runs == dict.fromkeys(dataset.input_files(), 1)


def test_files_are_read_at_once_and_come_in_order(files):
    together = threading.Barrier(2, timeout=60)

    def reader(file):
        together.wait()
        thread = threading.get_ident()
        yield pd.DataFrame({"letter": [letter(file)]})
        assert threading.get_ident() == thread
        yield pa.table({"letter": [letter(file).upper()]})

    rows = sm.read_files(files, reader, threads=2).iter_rows()
    assert "".join(row["letter"] for row in rows) == "aAbBcCdD"


@pytest.mark.parametrize("stop", ["close", "forget", "limit"])
def test_generators_are_closed_when_the_consumer_stops(files, stop):
    opened, closed = [], threading.Semaphore(0)

    def reader(file):
        opened.append(file.path)
        try:
            while True:
                yield {"block": np.zeros((1, MIB), np.uint8)}
        finally:
            closed.release()

    dataset = sm.read_files(files, reader, threads=2, memory="32MiB")
    if stop == "limit":
        assert dataset.limit(3).count() == 3
    else:
        batches = dataset.iter_batches()
        next(batches)
        if stop == "close":
            batches.close()
        del batches
    assert 1 <= len(opened) <= 3 and all(closed.acquire(timeout=60) for _ in opened)


def test_a_reused_buffer_does_not_change_earlier_batches(files):
    def reader(file):
        buffer = np.zeros((2, 3))
        for value in range(5):
            buffer[:] = value
            yield {"x": buffer, "y": pa.array(buffer[0, :2])}

    batches = list(sm.read_files(files / "a.bin", reader).iter_batches())
    assert [(batch["x"].max(), batch["y"].max()) for batch in batches] == [(n, n) for n in range(5)]


def test_an_exception_names_the_file(files):
    def reader(file):
        yield {"n": [1 // (letter(file) != "c")]}

    with pytest.raises(ZeroDivisionError) as caught:
        sm.read_files(files, reader).count()
    assert caught.value.__notes__[0].endswith("c.bin")


def test_a_remote_file_seeks_and_its_download_is_removed(s3, tmp_path, monkeypatch):
    data = np.random.default_rng(0).bytes(3 * MIB)
    s3.put("in/slide 1.svs", data)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def reader(file):
        file.seek(-5, os.SEEK_END)
        assert (file.read(), file.read(1), file.size) == (data[-5:], b"", len(data))
        file.seek(0)
        assert b"".join(iter(lambda: file.read(100_000), b"")) == data
        with open(file.local_path(), "rb") as copy:
            yield {"same": [copy.read() == data], "name": [os.path.basename(copy.name)]}

    assert list(sm.read_files(s3.url("in"), reader).iter_rows()) == [
        {"same": True, "name": "slide 1.svs"}
    ]
    assert not list(tmp_path.iterdir())


def test_a_local_file_is_its_own_local_path_and_pinned(files):
    dataset = sm.read_files(files, lambda file: {"path": [file.local_path()]})
    assert [row["path"] for row in dataset.iter_rows()] == dataset.input_files()
    (files / "b.bin").write_text("changed")
    with pytest.raises(sm.ShardmillError, match="b.bin"):
        dataset.count()


def script(files, body):
    code = f"import time, shardmill as sm\nfiles = {str(files)!r}\n{textwrap.dedent(body)}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", code], text=True, **pipes)


def test_ctrl_c_stops_a_consumer_whose_reader_is_stuck(files):
    body = """
        def reader(file):
            print("stuck", flush=True)
            time.sleep(1000)

        sm.read_files(files, reader, threads=1).count()
    """
    with script(files, body) as process:
        assert process.stdout.readline() == "stuck\n"
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]


def test_the_interpreter_exits_cleanly_over_an_abandoned_iterator(files):
    body = """
        def reader(file):
            try:
                while True:
                    yield {"n": list(range(1000))}
            finally:
                print("closed")

        batches = sm.read_files(files, reader, threads=1).map_batches(lambda b: b).iter_batches()
        next(batches)
    """
    with script(files, body) as process:
        assert (*process.communicate(timeout=60), process.returncode) == ("closed\n", "", 0)


def test_a_reader_that_forgets_to_yield_is_an_error(files):
    with pytest.raises(ValueError, match="returned None"):
        sm.read_files(files, lambda file: None).count()


def test_pictures_named_like_markers_are_not_left_out_silently(tmp_path):
    save({"_DSC1.JPG": b"a", "DSC2.JPG": b"b", "_SUCCESS": b""}, tmp_path)
    with pytest.warns(sm.ShardmillWarning, match="_DSC1.JPG"):
        assert len(sm.read_files(tmp_path / "*.JPG", letter).input_files()) == 1
    assert len(sm.read_files([tmp_path / "_*.JPG", tmp_path / "D*"], letter).input_files()) == 2


def test_a_file_on_which_the_reader_raises_is_skipped_and_counted(tmp_path, out):
    for name, text in {"a": "1 2", "b": "x", "c": "3 x 4", "d": "5"}.items():
        (tmp_path / f"{name}.txt").write_text(text)

    def numbers(file):
        for word in file.read().split():
            yield {"n": [int(word)]}

    with pytest.warns(sm.ShardmillWarning) as told:
        report = sm.read_files(tmp_path / "*.txt", numbers, bad_rows="skip").write_mds(out)
    assert [row["n"] for row in sm.read(out).iter_rows()] == [1, 2, 3, 5]
    assert report.skipped_rows == 2
    first, second = (str(warning.message) for warning in told)
    assert "b.txt: skipped the file: ValueError: invalid literal" in first
    assert "c.txt: skipped the rest of the file after 1 row: " in second


def test_a_failure_of_the_store_is_never_skipped(tmp_path):
    (tmp_path / "a").write_text("1")

    def hides_the_cause(file):
        try:
            return {"data": [file.read()]}
        except OSError:
            raise ValueError("not an image") from None

    dataset = sm.read_files(tmp_path, hides_the_cause, bad_rows="skip")
    (tmp_path / "a").unlink()
    with pytest.raises(ValueError, match="not an image"):
        dataset.count()


def test_a_sample_in_the_place_of_a_batch_is_told_the_form_for_one_row(tmp_path):
    (tmp_path / "a").write_text("1")
    for sample in ({"label": 1, "tokens": [1, 2]}, {"mask": [1], "tokens": [1, 2]}):
        with pytest.raises(ValueError, match=r'one row is \{"name": \[value\]\}'):
            sm.read_files(tmp_path, lambda _, sample=sample: sample, bad_rows="skip").count()
