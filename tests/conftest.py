"""Every test runs without the developer's credentials, and talks to loopback only."""

import contextlib
import functools
import os
import uuid

import pytest

from tests.support.buckets import Bucket
from tests.support.clusters import ray_cluster, ray_nodes  # noqa: F401
from tests.support.servers import Azurite, FaultProxy, GcsMock, Minio, Moto, VolumesMock
from tests.support.stand_in import executor  # noqa: F401
from tests.support.tables import documents, write_parts

SERVERS = {"moto": Moto, "minio": Minio, "azurite": Azurite, "gcs": GcsMock, "volumes": VolumesMock}
CREDENTIALS = ("AWS_", "S3_", "AZURE_", "GOOGLE_", "GCS_", "DATABRICKS_", "HF_", "MOSAICML_")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each group runs in one of xdist's processes, so that its fixtures are made once.

    Ray's tests run last: once a process is on Ray, its pickles refer to Ray's object store.
    """

    def cluster(item):
        is_on_spark = item.path.parent.name == "spark"
        return "ray" if "ray_cluster" in item.fixturenames else "spark" if is_on_spark else None

    items.sort(key=lambda item: [None, "spark", "ray"].index(cluster(item)))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(cluster(item) or item.path.stem))


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path_factory):
    for name in list(os.environ):
        if name.startswith(CREDENTIALS) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, folder in {"CARGO_HOME": "~/.cargo", "RUSTUP_HOME": "~/.rustup"}.items():
        monkeypatch.setenv(name, os.environ.get(name, os.path.expanduser(folder)))
    home = tmp_path_factory.getbasetemp() / "home"
    home.mkdir(exist_ok=True)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / ".cache"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")


@pytest.fixture(scope="session")
def running_server():
    """Gives the server of that name, which starts on first use and runs until the end."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def start(name):
            server = SERVERS[name]
            if not getattr(server, "available", lambda: True)():
                missing = pytest.fail if os.environ.get("CI") else pytest.skip
                missing(f"{name} is not installed; see docs/contributing.md")
            return stack.enter_context(server())

        yield start


@pytest.fixture
def open_bucket(running_server, monkeypatch):
    """Gives an empty folder of that server, behind a fault proxy that the environment names."""
    with contextlib.ExitStack() as stack:

        def open_on(name):
            proxy = stack.enter_context(FaultProxy(running_server(name)))
            for variable, value in proxy.env.items():
                monkeypatch.setenv(variable, value)
            return Bucket(name, proxy, uuid.uuid4().hex)

        yield open_on


@pytest.fixture(params=SERVERS)
def bucket(request, open_bucket):
    """Runs the test on every store."""
    return open_bucket(request.param)


@pytest.fixture
def s3(open_bucket):
    return open_bucket("moto")


@pytest.fixture(scope="session")
def corpus():
    """About 600 kB of rows."""
    return documents(1200)


@pytest.fixture(scope="session")
def source(corpus, tmp_path_factory):
    """`corpus` as a folder of Parquet files, which no test may change."""
    return write_parts(corpus, tmp_path_factory.mktemp("source"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
