import pytest

from tests.support.glmctl import cluster_on


@pytest.fixture(scope="module")
def glmctl(lab, tmp_path_factory):
    """One cluster for a module, whose tests run in order and build on each other."""
    with cluster_on(lab, tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster
