"""These tests need only a cluster of four hosts that is up, and they undo their faults."""

from contextlib import contextmanager

import pytest

from tests.support.glmctl import cluster_on, eventually
from tests.support.lab import another_lab

pytestmark = pytest.mark.lab

QUICK = ("--seconds", "0.5")


@pytest.fixture(scope="module", autouse=True)
def cluster(glmctl):
    glmctl.describe(4).up()


@contextmanager
def fault(host, make, undo):
    host.run(make)
    try:
        yield
    finally:
        host.run(undo)


def throttled(host, gbps):
    shaper = f"tbf rate {gbps * 1e6:.0f}kbit burst 256kb latency 20ms"
    return fault(host, f"tc qdisc add dev eth0 root {shaper}", "tc qdisc del dev eth0 root")


def blamed(result):
    return [(finding["cause"], finding["host"]) for finding in result["findings"]]


def test_a_healthy_lab_passes_and_a_host_at_a_tenth_of_its_rate_is_named(glmctl):
    healthy = glmctl.json("nettest", *QUICK)
    assert (healthy["findings"], healthy["suspects"]) == ([], [])
    assert healthy["overlay_cost"]["host_network"]["a_to_b_gbps"] > 0
    assert healthy["all_reduce"]["state"] == "not checked"
    assert "no torch" in healthy["all_reduce"]["reason"]

    slow = glmctl.hosts[2]
    with throttled(slow, healthy["usual_gbps"] / 10):
        result = glmctl.json("nettest", *QUICK, "--tcp-only", code=1)
    assert blamed(result) == [("slow_host", slow.address)]
    assert result["rounds"] <= 3
    assert "tc qdisc" in result["findings"][0]["fix"]
    for host in glmctl.hosts:
        eventually(lambda host=host: not host.run("pgrep -f 'node.pyz [n]ettest'", check=False))


@pytest.mark.long
def test_a_cut_off_host_is_named_and_a_firewall_leaves_the_overlays_cost_open(glmctl):
    def dropping(host, match):
        rule = f"INPUT -i eth0 {match} -j DROP"
        return fault(host, f"iptables -I {rule}", f"iptables -D {rule}")

    first, second, third, cut = glmctl.hosts
    new = "-p tcp --syn --dport 10000:65535"
    with dropping(cut, "-p udp --dport 4789"), dropping(first, new), dropping(second, new):
        told = glmctl("nettest", *QUICK, "--all-pairs", code=1).stdout
    assert f"{cut.address}: no data passes" in told
    assert f"{third.address}:" not in told.replace(f"and {third.address}:", "")
    assert "4789/udp" in told
    assert "overlay's cost: not measured" in told
    assert "all-reduce: not checked" in told


@pytest.mark.long
def test_held_hosts_are_left_out_and_a_stopped_container_is_a_finding(glmctl):
    run = glmctl.launch_sleepers()
    try:
        assert f"{run} is running here" in glmctl("nettest", code=2).stderr
        assert all(glmctl.sleepers())
    finally:
        glmctl("stop", run)
    last = glmctl.hosts[3]
    name = glmctl.container(last)
    with fault(last, f"docker stop {name}", f"docker start {name}"):
        result = glmctl.json("nettest", *QUICK, code=1)
    assert blamed(result) == [("host_down", last.address)]
    assert len(result["pairs"]) == 3


@pytest.mark.long
def test_one_throttled_host_among_eight_is_named_in_three_rounds(tmp_path):
    with another_lab("eight", count=8) as lab, cluster_on(lab, tmp_path) as glmctl:
        assert "not up" in glmctl.describe(8)("nettest", code=2).stderr
        glmctl.up()
        healthy = glmctl.json("nettest")
        with throttled(lab.hosts[5], healthy["usual_gbps"] / 10):
            result = glmctl.json("nettest", code=1)
    assert blamed(result) == [("slow_host", lab.hosts[5].address)]
    assert result["rounds"] <= 3
