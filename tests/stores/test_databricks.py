"""Volumes from a notebook, from a laptop, and from behind a firewall."""

import os
import subprocess
import sys

import pytest

from tests.support import databricks
from tests.support.command import convert, failure, run
from tests.support.servers import Before, LoseReply, Status

SMALL = ("--shard-size", "200kB")
NOTEBOOK = """
import pickle, sys
import shardmill as sm
source, url, token = sys.argv[1:]
sm.read(source).write_mds(url, shard_size="200kB")
rows = sm.read(url)
assert token.encode() not in pickle.dumps(rows)
print(rows.count())
"""


@pytest.fixture
def volumes(open_bucket, monkeypatch):
    volumes = open_bucket("volumes")
    for name in volumes.proxy.env:
        monkeypatch.delenv(name)
    return volumes


@pytest.fixture
def notebook(volumes, tmp_path, monkeypatch):
    folder = databricks.runtime(
        tmp_path / "runtime", volumes.proxy.origin, volumes.proxy.server.token
    )
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "17.3")
    return folder


@pytest.fixture
def laptop(volumes, tmp_path, monkeypatch):
    folder = databricks.command(tmp_path / "bin", volumes.proxy.server.token)
    login = f"host = {volumes.proxy.origin}\nauth_type = databricks-cli\n"
    (tmp_path / "config").write_text(f"[DEFAULT]\n{login}[work]\n{login}")
    monkeypatch.setenv("DATABRICKS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    return folder


def test_a_notebook_needs_no_set_up(volumes, notebook, source, corpus):
    line = [sys.executable, "-c", NOTEBOOK, source, volumes.url("out"), volumes.proxy.server.token]
    assert int(subprocess.check_output(line, timeout=120)) == len(corpus)


LONG_JOB = """
import pathlib, sys
import pyarrow as pa
from shardmill._convert.job import Job
from shardmill._convert.options import mds_options
url, local, token = sys.argv[1:]
rows = pa.record_batch({"id": [1]})
job = Job.plan(url, mds_options(), rows.schema)
assert Job.plan(local, mds_options(), rows.schema).login is None
name = job.write_batches(0, [rows], 1)
pathlib.Path(token).write_text("renewed")
print(job.commit([name]).rows)
"""


def test_a_cluster_job_commits_with_the_login_of_that_time(volumes, notebook, out, monkeypatch):
    def renew():
        if (notebook / "token").read_text() == "renewed":
            monkeypatch.setattr(volumes.proxy.server, "token", "renewed")

    volumes.proxy.inject(Before(renew), method=None, times=None)
    line = [sys.executable, "-c", LONG_JOB, volumes.url("out"), out, notebook / "token"]
    assert int(subprocess.check_output(line, timeout=120)) == 1


@pytest.mark.parametrize("home", ["notebook", "laptop"])
def test_a_login_is_renewed_and_never_recorded(volumes, source, request, monkeypatch, home):
    folder, server = request.getfixturevalue(home), volumes.proxy.server
    tokens = [server.token, "renewed-secret"]

    def renew():
        (folder / "token").write_text(tokens[1])
        monkeypatch.setattr(server, "token", tokens[1])

    volumes.proxy.inject(Before(renew), path=r"shard\.00000")
    volumes.proxy.inject(Status(403), path=r"shard\.00002", times=None)
    said = failure("convert", source, "-o", volumes.url("out"), *SMALL)
    records = volumes.files("out")
    assert "shard.00002" in said and {"shard.00000.mds", "_shardmill/claim"} <= records.keys()
    assert not any(it in said or it.encode() in b"".join(records.values()) for it in tokens)


def test_a_notebooks_token_goes_to_no_other_workspace(volumes, notebook, source):
    other = volumes.proxy.server.origin
    flags = ["-o", volumes.url("out"), "--storage-option", f"host={other}"]
    assert f"no credentials for {other}" in run("convert", source, *flags, status=2).stderr


def test_a_runtime_without_a_login_names_the_remedy(volumes, monkeypatch):
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "17.3")
    assert "DATABRICKS_TOKEN" in run("info", volumes.url("out"), status=2).stderr


def test_a_profile_of_databricks_auth_login_works(volumes, laptop, source):
    convert(source, volumes.url("default"))
    convert(source, volumes.url("named"), "--storage-option", "profile=work")
    calls = [f"auth token --host {volumes.proxy.origin}", "auth token --profile work"]
    assert (laptop / "log").read_text().splitlines() == calls
    (laptop / "token").write_text("")
    said = failure("info", volumes.url("named"), "--storage-option", "profile=work")
    assert "OAuth is not configured" in said and "databricks auth login --profile work" in said


@pytest.mark.parametrize("firewall", [Status(403), LoseReply()], ids=["refuses", "drops"])
def test_a_file_goes_in_one_piece_where_parts_are_blocked(act, open_bucket, firewall):
    volumes, size = open_bucket("volumes"), (16 << 20) + 1000
    volumes.proxy.inject(firewall, path="^/storage/", times=None)
    assert act(f"upload {size}", volumes.url("out/file"))["value"] == size
    assert volumes.files("out")["file"] == (bytes(range(251)) * (size // 250))[:size]
    assert volumes.proxy.open_uploads() == 0
