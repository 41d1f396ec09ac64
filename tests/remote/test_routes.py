import socket

import pytest

from provision.errors import BadInput
from provision.remote import Fleet
from tests.remote.dialling import port_reached, refusal
from tests.support.sshd import LOOPBACK, Site, free_port, node


def through(site: Site, alias: str) -> str:
    return f"ssh -F {site.ssh}/config -o UserKnownHostsFile={site.known_hosts} -W %h:%p {alias}"


def test_an_alias_whose_port_the_inventory_may_override(site: Site) -> None:
    one, other = site.serve(), site.serve()
    site.configure(site.alias("gpu", one))
    assert port_reached(node("gpu")) == one.port
    assert port_reached(node("gpu", port=other.port)) == other.port


def test_include(site: Site) -> None:
    server = site.serve()
    (site.ssh / "a.conf").write_text(site.alias("gpu", server))
    site.configure("Include *.conf absent")
    assert port_reached(node("gpu")) == server.port


def test_an_include_holds_only_for_the_section_that_it_is_in(site: Site) -> None:
    wrong, right = site.serve(), site.serve()
    (site.ssh / "more").write_text(site.alias("*", wrong))
    site.configure("Host other", "  Include more", site.alias("gpu", right))
    assert port_reached(node("gpu")) == right.port
    assert port_reached(node("other")) == wrong.port


def test_a_config_that_includes_itself(site: Site) -> None:
    site.configure("Include config")
    with pytest.raises(BadInput, match="includes itself"):
        Fleet()


@pytest.mark.parametrize("setting", ["Port ssh", "ProxyJump 127.0.0.1:ssh"])
def test_a_setting_that_makes_no_sense(site: Site, setting: str) -> None:
    site.configure(setting)
    assert "~/.ssh/config" in str(refusal(node()))


def test_two_hops_in_order(site: Site) -> None:
    target = site.serve()
    outer, inner = site.serve(), site.serve()
    site.configure(
        site.alias("gpu", target, "ProxyJump Outer,inner"),
        site.alias("Outer", outer),
        site.alias("inner", inner),
    )
    assert port_reached(node("gpu")) == target.port
    assert (outer.logins, inner.logins) == (1, 1)
    outer.stop()
    assert "jump host" in refusal(node("gpu")).cause
    assert inner.logins == 1


def test_a_jump_for_every_host_spares_the_jump_host(site: Site) -> None:
    target, gate = site.serve(), site.serve()
    site.configure(site.alias("gpu", target), site.alias("gate", gate), "Host *", "ProxyJump gate")
    assert port_reached(node("gpu")) == target.port
    assert gate.logins == 1


def test_jumps_in_a_circle(site: Site) -> None:
    server = site.serve()
    site.configure(site.alias("a", server, "ProxyJump b"), site.alias("b", server, "ProxyJump a"))
    assert "loop" in refusal(node("a")).cause


@pytest.mark.parametrize("prefix", ["", "env A=$HOME 2>/dev/null "])
def test_a_proxy_command_is_a_shell_line(site: Site, prefix: str) -> None:
    target, gate = site.serve(), site.serve()
    proxy = f"ProxyCommand {prefix}{through(site, 'gate')}"
    site.configure(site.alias("gpu", target, proxy), site.alias("gate", gate))
    assert port_reached(node("gpu")) == target.port
    assert gate.logins == 1


def test_a_proxy_command_dials_the_inventorys_port(site: Site) -> None:
    one, other, gate = site.serve(), site.serve(), site.serve()
    proxy = f"ProxyCommand {through(site, 'gate')}"
    site.configure(site.alias("gpu", one, proxy), site.alias("gate", gate))
    assert port_reached(node("gpu", port=other.port)) == other.port


def test_of_proxy_command_and_jump_the_first_found_wins(site: Site) -> None:
    target, gate = site.serve(), site.serve()
    site.configure(
        site.alias("gpu", target, "ProxyCommand none"),
        site.alias("gate", gate),
        "Host *\n  ProxyJump gate",
    )
    assert port_reached(node("gpu")) == target.port
    assert gate.logins == 0


def test_a_proxy_command_that_fails(site: Site) -> None:
    site.configure(site.alias("gpu", site.serve(), "ProxyCommand false"))
    assert "ProxyCommand" in str(refusal(node("gpu", timeout=2)))


def test_one_connection_for_each_host_and_for_their_jump_host(site: Site) -> None:
    gate, servers = site.serve(), [site.serve() for _ in range(3)]
    nodes = [s.node(f"gpu{n}", jump=f"{LOOPBACK}:{gate.port}") for n, s in enumerate(servers)]
    with Fleet() as fleet:
        for _ in range(2):
            hosts = fleet.connect([*nodes, gate.node("gate")]).or_raise()
            assert [host.run("true").code for host in hosts.values()] == [0] * 4
    assert [server.logins for server in (gate, *servers)] == [1] * 4


def test_a_host_that_the_jump_host_cannot_reach(site: Site) -> None:
    gate = site.serve()
    problem = refusal(gate.node(port=free_port(), jump=f"{LOOPBACK}:{gate.port}"))
    assert "the jump host cannot reach it" in problem.cause


def test_a_closed_port_fails_its_own_hosts_in_one_message(site: Site) -> None:
    server, closed = site.serve(), free_port()
    with Fleet() as fleet:
        dead = [server.node(name, port=closed) for name in ("gpu02", "gpu03")]
        outcome = fleet.connect([server.node(), *dead])
    (problem,) = outcome.problems
    assert list(outcome.values) == ["gpu01"]
    assert problem.where == "gpu[02-03]"
    assert problem.cause == f"SSH on port {closed} is unreachable: connection refused"


def test_a_listener_that_never_answers(site: Site) -> None:
    with socket.create_server((LOOPBACK, 0)) as listener:
        problem = refusal(node(port=listener.getsockname()[1], timeout=0.3))
    assert "no answer in 0.3 s" in problem.cause


def test_host_patterns_with_negation_and_match(site: Site) -> None:
    one, other = site.serve(), site.serve()
    site.configure(site.alias("mlu gpu* !gpu02", one), "Match originalhost gpu02 # spare")
    with (site.ssh / "config").open("a") as config:
        config.write(site.alias("gpu02", other).partition("\n")[2])
    reached = [port_reached(node(name)) for name in ("mlu", "gpu01", "gpu02")]
    assert reached == [one.port, one.port, other.port]
