"""What release 0.1.0 pickled still loads and works. Never rewrite these fixtures."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

import shardmill as sm
from tests.support.paths import FIXTURES

PICKLES = FIXTURES / "pickles-0.1.0"


def load(name: str) -> Any:
    return pickle.loads((PICKLES / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize(
    ("name", "kind"), [("numpy-loader", "ndarray"), ("torch-loader", "Tensor")]
)
def test_a_loader_goes_on_from_its_checkpoint(name: str, kind: str) -> None:
    batches = list(load(name))
    assert [batch.tolist() for batch in batches] == [[4, 5, 6, 7], [8, 9]]
    assert type(batches[0]).__name__ == kind


@pytest.mark.parametrize(("name", "ids"), [("functions", [0, 2, 4, 6]), ("polars", [3, 1, 2])])
def test_a_dataset_of_python_code_gives_its_rows(name: str, ids: list[int]) -> None:
    assert list(load(name).iter_rows()) == [{"id": number} for number in ids]


def test_input_files_keep_their_paths(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    shutil.copytree(FIXTURES / "handle-1" / "cache", tmp_path / "shardmill")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert load("input-files") == ["s3://bucket/in/01.parquet", "s3://bucket/in/02.parquet"]


def test_an_error_keeps_its_classes_and_message() -> None:
    error = load("error")
    assert isinstance(error, sm.ShardmillError) and isinstance(error, FileNotFoundError)
    assert "/absent" in str(error)


def test_exported_functions_and_classes_are_found() -> None:
    names = load("names")
    assert len(names) == 18 and names == {name: getattr(sm, name) for name in names}


def test_a_report_loads_in_a_process_that_has_not_imported_shardmill() -> None:
    line = [sys.executable, "-c", "import pickle, sys; print(pickle.load(sys.stdin.buffer))"]
    shown = subprocess.check_output(line, input=(PICKLES / "report.pickle").read_bytes())
    assert shown.decode().strip() == repr(sm.Report(1, 2, 3, 4, 5, 6, 0.5))
