"""A Ray cluster on loopback. It is slow to start, so a test run has one."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.paths import ROOT

# Ray reads this when it is imported. Without it, it puts the machine's address in loopback's place.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"


class RayNodes:
    """A head with two slots and a second node with one.

    Their workers can import the tests' modules. They have a home of their own, as on another
    machine, and none of a test's variables.
    """

    def __init__(self, folder):
        from ray.cluster_utils import Cluster

        self.scratch = Path(folder, "scratch")
        self.scratch.mkdir()
        # Ray keeps the cluster's token in the home folder.
        self.client_variables = {
            "HOME": folder,
            "RAY_TMPDIR": folder,
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        self._variables = {
            **self.client_variables,
            "XDG_CACHE_HOME": folder,
            "TMPDIR": str(self.scratch),
            "AWS_EC2_METADATA_DISABLED": "true",
            "GLOO_SOCKET_IFNAME": "lo",
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        }
        self._inherited = dict(os.environ)
        self.cluster = Cluster()

    @contextlib.contextmanager
    def environment(self):
        with pytest.MonkeyPatch.context() as patch:
            for name in os.environ.keys() - self._inherited.keys():
                if not name.startswith("RAY_"):
                    patch.delenv(name)
            for name, value in self._variables.items():
                patch.setenv(name, value)
            yield

    def start(self):
        self._add(num_cpus=2, include_dashboard=False)
        self.second = self._add(num_cpus=1)
        self.client_variables["RAY_ADDRESS"] = self.cluster.address

    def replace_second(self):
        """Kills the second node without warning, and starts another."""
        self.cluster.remove_node(self.second, allow_graceful=False)
        self.second = self._add(num_cpus=1)

    def _add(self, **options):
        with self.environment():
            return self.cluster.add_node(
                node_ip_address="127.0.0.1", object_store_memory=256 << 20, **options
            )


@pytest.fixture(scope="session")
def ray_nodes():
    # The paths of Ray's sockets must be short.
    folder = tempfile.mkdtemp(prefix="ray-")
    nodes = RayNodes(folder)
    try:
        nodes.start()
        yield nodes
    finally:
        nodes.cluster.shutdown()
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def ray_cluster(ray_nodes):
    """The module `ray`, connected to the nodes."""
    import ray

    try:
        with ray_nodes.environment():
            ray.init(address=ray_nodes.cluster.address, _node_ip_address="127.0.0.1")
        yield ray
    finally:
        ray.shutdown()
