"""The trap that kills the overlay after a careless teardown, sprung on purpose."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from provision.cluster.gossip_port import free_gossip_port
from provision.remote import Fleet, fan_out
from provision.spec import load_inventory

pytestmark = pytest.mark.lab


def holders(hosts):
    return [host for host in hosts if host.run("ss -Hltn sport = 7946")]


def leave_all_at_once(hosts):
    first, *others = hosts
    first.run(f"docker swarm init --advertise-addr {first.address}")
    token = first.run("docker swarm join-token -q worker")
    with ThreadPoolExecutor() as pool:
        list(
            pool.map(lambda h: h.run(f"docker swarm join --token {token} {first.address}"), others)
        )
        list(pool.map(lambda host: host.run("sleep 1; docker swarm leave --force; sleep 1"), hosts))
    return holders(hosts)


@pytest.mark.long
def test_a_kept_port_is_refused_before_joining_and_freed_by_a_restart(glmctl, lab):
    stuck = next(filter(None, (leave_all_at_once(lab.hosts) for _ in range(20))))
    told = glmctl.describe(stuck[:1])("swarm", "up", code=2).stderr
    assert "port 7946 is taken" in told

    with Fleet() as fleet:
        hosts = fleet.connect(load_inventory(glmctl.describe(stuck).path).nodes).or_raise()
        fan_out(hosts, free_gossip_port).or_raise()
    assert holders(lab.hosts) == []
    for host in lab.hosts:
        host.run("docker network rm docker_gwbridge", check=False)
