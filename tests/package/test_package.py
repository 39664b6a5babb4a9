"""What importing the package costs and offers."""

import subprocess
import sys

import pytest

import shardmill as sm
from shardmill._convert.job import Job
from shardmill._convert.options import mds_options
from tests.support.command import convert
from tests.support.folders import index_of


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


def test_python_and_the_command_have_the_same_defaults(source, tmp_path):
    convert(source, tmp_path / "command")
    sm.read(source).write_mds(tmp_path / "python")
    assert index_of(tmp_path / "python")["shards"] == index_of(tmp_path / "command")["shards"]
    # Only the same job, with every option equal, is found finished.
    assert sm.read(source).write_mds(tmp_path / "command", resume=True).resumed_rows > 0


def test_a_cluster_job_is_not_told_to_resume(out):
    Job.plan(out, mds_options(), "unknown")
    with pytest.raises(FileExistsError, match="stopped; pass overwrite=True, or run"):
        Job.plan(out, mds_options(), "unknown")


def test_stubs_describe_the_native_module(tmp_path):
    # Following the stub's imports would check all of torch, Ray and Spark.
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nfollow_imports = skip\nignore_missing_imports = True\n"
    )
    (tmp_path / "allowed").write_text("shardmill._native.__all__\n")
    line = [sys.executable, "-m", "mypy.stubtest", "shardmill._native"]
    flags = ["--mypy-config-file", "mypy.ini", "--allowlist", "allowed"]
    subprocess.run([*line, *flags], check=True, cwd=tmp_path)
