"""The slow cases. The quick one shares the cluster of test_doctor.py."""

import pytest

from tests.support.faults import blamed, throttled, while_
from tests.support.glmctl import cluster_on
from tests.support.lab import another_lab

pytestmark = [pytest.mark.lab, pytest.mark.long]

QUICK = ("--seconds", "0.5")


@pytest.fixture(scope="module", autouse=True)
def cluster(glmctl):
    glmctl.describe(4).up()


def test_a_cut_off_host_is_named_and_a_firewall_leaves_the_overlays_cost_open(glmctl):
    def dropping(host, match):
        rule = f"INPUT -i eth0 {match} -j DROP"
        return while_(host, f"iptables -I {rule}", f"iptables -D {rule}")

    first, second, third, cut = glmctl.hosts
    new = "-p tcp --syn --dport 10000:65535"
    with dropping(cut, "-p udp --dport 4789"), dropping(first, new), dropping(second, new):
        told = glmctl("nettest", *QUICK, "--all-pairs", code=1).stdout
    assert f"{cut.address}: no data passes" in told
    assert f"{third.address}:" not in told.replace(f"and {third.address}:", "")
    assert "4789/udp" in told
    assert "overlay's cost: not measured" in told
    assert "all-reduce: not checked" in told


def test_held_hosts_are_left_out_and_a_stopped_container_is_a_finding(glmctl):
    run = glmctl.launch_sleepers()
    try:
        assert f"{run} is running here" in glmctl("nettest", code=2).stderr
        assert all(glmctl.sleepers())
    finally:
        glmctl("stop", run)
    last = glmctl.hosts[3]
    name = glmctl.container(last)
    with while_(last, f"docker stop {name}", f"docker start {name}"):
        result = glmctl.json("nettest", *QUICK, code=1)
    assert blamed(result) == [("host_down", last.address)]
    assert len(result["pairs"]) == 3


def test_one_throttled_host_among_eight_is_named_in_three_rounds(tmp_path):
    with another_lab("eight", count=8) as lab, cluster_on(lab, tmp_path) as glmctl:
        assert "not up" in glmctl.describe(8)("nettest", code=2).stderr
        glmctl.up()
        healthy = glmctl.json("nettest")
        with throttled(lab.hosts[5], healthy["usual_gbps"] / 10):
            result = glmctl.json("nettest", code=1)
    assert blamed(result) == [("slow_host", lab.hosts[5].address)]
    assert result["rounds"] <= 3
