"""`topo` on hosts that are in no cluster. Their cards are simulated."""

import pytest

from provision.lab import fit_cards
from tests.support.glmctl import Cluster

pytestmark = pytest.mark.lab


@pytest.fixture
def glmctl(lab, tmp_path):
    cluster = Cluster(lab, tmp_path / "glmctl.yaml")
    cluster.describe(2, accelerator="nvidia", simulated=True)
    try:
        fit_cards(lab.hosts[0].container, "nvidia")
        yield cluster
    finally:
        fit_cards(lab.hosts[0].container, "cpu")


def test_links_a_missing_tool_and_a_job_on_a_slow_path(glmctl, tmp_path):
    fitted, bare = (host.address for host in glmctl.hosts)
    first, second = glmctl.json("topo")["groups"]
    assert (first["hosts"], first["topology"]["links"]["GPU0"]["GPU4"]) == ([fitted], "SYS")
    assert (second["hosts"], second["trouble"]) == ([bare], "nvidia-smi was not found")

    glmctl.describe(accelerator="nvidia", simulated=True, nodes=[fitted])
    told = glmctl("topo", "smoke", "--set", "model_parallel=8", "--html", "topo.html").stdout
    for text in (told, (tmp_path / "topo.html").read_text()):
        assert "slow path: SYS" in text and "model_parallel=4" in text and "simulated" in text
