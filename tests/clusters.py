"""Clusters on loopback. They are slow to start, so a test run has one of each."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

TESTS = Path(__file__).parent


@pytest.fixture(scope="session")
def ray_cluster():
    """The module `ray`, connected to one node. Its workers can import the tests' modules.

    They have a home of their own, as on another machine, and none of a test's variables.
    """
    import ray

    # The paths of Ray's sockets must be short.
    folder = tempfile.mkdtemp(prefix="ray-")
    variables = {
        "RAY_TMPDIR": folder,
        "HOME": folder,
        "XDG_CACHE_HOME": folder,
        "RAY_USAGE_STATS_ENABLED": "0",
        "AWS_EC2_METADATA_DISABLED": "true",
        "GLOO_SOCKET_IFNAME": "lo",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")])),
    }
    try:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            ray.init(
                address="local",
                num_cpus=3,
                object_store_memory=256 << 20,
                include_dashboard=False,
                _node_ip_address="127.0.0.1",
            )
        yield ray
    finally:
        ray.shutdown()
        shutil.rmtree(folder, ignore_errors=True)
