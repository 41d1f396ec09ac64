"""The two ways in which a connection can go."""

from provision.errors import Problem
from provision.remote import Fleet, Trust
from provision.spec import Node


def port_reached(node: Node, trust: Trust | None = None) -> int:
    """The port of the sshd that runs this node's commands."""
    with Fleet(trust) as fleet:
        host = fleet.connect([node]).or_raise()[node.name]
        return int(host.run("echo $SSH_CONNECTION").stdout.split()[3])


def refusal(node: Node, trust: Trust | None = None) -> Problem:
    with Fleet(trust) as fleet:
        (problem,) = fleet.connect([node]).problems
    assert problem.where == node.name
    return problem
