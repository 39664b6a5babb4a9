"""The manual's examples that need Ray. Their commands find the cluster by its variables."""

import pytest

from tests.support.manual import follow

# These keep torchrun and its ranks on loopback.
TORCHRUN = {"PET_LOCAL_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", ["reference/ray.md", "reference/training.md"])
def test_examples_run(name, ray_cluster, ray_nodes, tmp_path, monkeypatch):
    for variable, value in (ray_nodes.client_variables | TORCHRUN).items():
        monkeypatch.setenv(variable, value)
    follow(name, tmp_path)
