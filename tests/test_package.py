"""What importing the package costs and offers."""

import subprocess
import sys

import pytest

import shardmill as sm


def test_import_loads_no_heavy_package():
    script = "import shardmill, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "shardmill" in loaded
    assert not {"numpy", "pandas", "PIL", "polars", "pyarrow", "torch"} & set(loaded)


def test_errors_are_also_the_builtin_that_fits(source, out, tmp_path):
    sm.read_parquet(source).write_mds(out)
    for builtin, call in {
        FileNotFoundError: lambda: sm.read_parquet(tmp_path / "absent").count(),
        FileExistsError: lambda: sm.read_parquet(source).write_mds(out),
        ValueError: lambda: sm.read_parquet(source).write_mds(tmp_path / "new", compression="x"),
    }.items():
        with pytest.raises(builtin) as caught:
            call()
        assert isinstance(caught.value, sm.ShardmillError)
