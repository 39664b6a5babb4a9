"""Runs the store crate's Rust suite, or one action of it, against a server."""

import json
import os
import subprocess

import pytest

from tests.support.paths import ROOT


@pytest.fixture(scope="session")
def suite():
    """The test executable. `--workspace` selects the features that the wheel is built with."""
    if path := os.environ.get("STORE_SUITE"):
        return path
    command = "cargo test --profile quick --workspace --test stores --no-run --message-format json"
    built = subprocess.check_output(command.split(), cwd=ROOT, text=True)
    targets = [json.loads(line) for line in built.splitlines()]
    (path,) = (t["executable"] for t in targets if t.get("target", {}).get("name") == "stores")
    return path


@pytest.fixture
def run(suite):
    def run(name, url, options, **env):
        env = {**os.environ, "STORE_URL": url, "STORE_OPTIONS": json.dumps(options), **env}
        command = [suite, "--ignored", "--nocapture", name]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0 and " 0 passed" not in done.stdout, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def act(run):
    """Gives `value` and `retries`, or `kind` and `error`. Each request has three attempts."""

    def act(action, url, options=None, **env):
        output = run("scenario::act", url, options or {}, STORE_ACTION=action, **env)
        return json.loads(output.split("\noutcome ")[1].splitlines()[0])

    return act


@pytest.fixture
def keyless_minio(open_bucket, monkeypatch):
    minio = open_bucket("minio")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    return minio
