import os
from pathlib import Path

import pytest

from cluster.local import LocalCluster, missing


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.nodes)


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    """A head, two nodes, S3 and MLflow. This process gets their addresses and credentials."""
    if lacking := missing():
        assert not os.environ.get("CI"), f"CI lacks {lacking}"
        pytest.skip(f"needs {lacking}")
    with (
        LocalCluster(tmp_path_factory.mktemp("cluster")) as cluster,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in cluster.environment.items():
            patch.setenv(name, value)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield cluster
