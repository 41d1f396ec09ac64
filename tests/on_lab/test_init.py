"""`init` on bare hosts, first with no cards and then with simulated ones."""

import pytest

from provision.lab.cards import fit_cards
from provision.spec import load_inventory
from tests.support.glmctl import Cluster

pytestmark = pytest.mark.lab


def test_init_writes_what_the_hosts_have(lab, tmp_path):
    glmctl, hosts = Cluster(lab, tmp_path / "glmctl.yaml"), lab.hosts[:3]
    first, second, third = addresses = [host.address for host in hosts]
    login = ["--user", "root", "--key", lab.key, "--known-hosts", lab.known_hosts]

    bare = glmctl.json("init", first, second, f"guest@{third}", *login)
    assert bare["nodes"] == [{"host": a, "slots": 1, "address": a} for a in addresses]
    assert (bare["accelerator"], bare["simulated"]) == ("cpu", False)
    assert [w["where"] for w in bare["warnings"] if "docker group" in w["cause"]] == [third]
    assert [node.ssh.user for node in load_inventory(glmctl.path).nodes] == [
        "root",
        "root",
        "guest",
    ]

    try:
        for host, vendor in zip(hosts, ("cambricon", "cambricon", "amd"), strict=True):
            fit_cards(host.container, vendor)
        mixed = glmctl("init", *addresses, *login, "--force", code=2)
        assert f"amd on {third}" in mixed.stderr
        assert glmctl.path.read_text() == bare["text"]
        done = glmctl("init", second, first, *login, "--force")
    finally:
        for host in hosts:
            fit_cards(host.container, "cpu")
    assert "(cambricon, simulated)" in done.stdout
    inventory = load_inventory(glmctl.path)
    assert [(node.host, node.slots) for node in inventory.nodes] == [(second, 16), (first, 16)]
    assert inventory.simulated
