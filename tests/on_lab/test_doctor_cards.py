"""`doctor` on simulated NVIDIA cards, with no cluster up."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from provision.lab import fit_cards
from tests.support.glmctl import Cluster

pytestmark = pytest.mark.lab


@pytest.fixture
def hosts(lab):
    def fit(accelerator):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda host: fit_cards(host.container, accelerator), lab.hosts[:3]))

    fit("nvidia")
    yield lab.hosts[:3]
    fit("cpu")


def test_each_fault_is_pinned_to_its_host(lab, hosts, tmp_path):
    nodes = [{"host": host.address} for host in hosts]
    glmctl = Cluster(lab, tmp_path / "glmctl.yaml")
    glmctl.describe(hosts, accelerator="nvidia", simulated=True, nodes=nodes)
    healthy = glmctl.json("doctor")
    assert healthy["findings"] == []
    assert healthy["checks"]["devices"] == healthy["checks"]["kernel"] == "passed"

    faults = [
        {"ecc=3": "GPU 3 has uncorrected ECC", "pcie=1": "GPU 1 has a PCIe link of x4"},
        {"driver=535.54.03": "has driver 535.54.03", "busy=2": "GPU 2 is busy"},
        {"lost=0": "has lost the card", "xid=79": "Xid 79"},
    ]
    for host, words in zip(hosts, faults, strict=True):
        host.run(f"echo {' '.join(words)} >/opt/lab-cards/faults")
    findings = glmctl.json("doctor", code=1)["findings"]
    for host, words in zip(hosts, faults, strict=True):
        causes = [found["cause"] for found in findings if found["host"] == host.address]
        assert len(causes) == len(words)
        assert all(said in " ".join(causes) for said in words.values())
