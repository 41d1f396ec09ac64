"""`swarm up` beside the manual procedure, Ansible and a hand-tuned script, on eight lab hosts.

`doctor` is measured here too, to share them. They have no cards, so no vendor tool counts.
"""

import re
import statistics
import sys
from collections import defaultdict

from benchmarks.harness import at_most, lab_cluster, seconds
from benchmarks.peers import Peers

HOSTS = 8
REPEATS = 5


def measure():
    with lab_cluster(HOSTS) as glmctl:
        glmctl("image", "sync")
        image = glmctl.hosts[0].run("docker images --format '{{.Repository}}:{{.Tag}}'")
        peers, rounds = Peers(glmctl.lab, image, glmctl.path.parent), defaultdict(list)
        try:
            for _ in range(REPEATS):
                for name, taken in one_round(glmctl, peers):
                    rounds[name].append(taken)
                    print(f"  {name}: {taken:.1f} s", file=sys.stderr)
        finally:
            peers.disconnect()
    took = {name: statistics.median(values) for name, values in rounds.items()}
    cold, idle = f"cold swarm up, {HOSTS} hosts", f"swarm up with nothing to do, {HOSTS} hosts"
    yield at_most(1, f"{cold}, over the manual procedure", took["cold"], took["manual"])
    yield at_most(1 / 2, f"{cold}, over Ansible", took["cold"], took["ansible"])
    yield at_most(1.15, f"{cold}, over the floor", took["cold"], took["floor"])
    yield at_most(1 / 10, f"{idle}, over Ansible", took["idle"], took["idle ansible"])
    yield at_most(3, f"doctor over swarm status, {HOSTS} hosts", took["doctor"], took["status"])


def one_round(glmctl, peers):
    """Each way starts on bare hosts, with no connection open."""
    yield "cold", seconds(glmctl.up)
    yield "idle", seconds(up_in_vain, glmctl)
    yield "doctor", seconds(glmctl, "doctor")
    yield "status", seconds(glmctl, "swarm", "status")
    glmctl("swarm", "down", "--purge")

    yield "floor", until_it_works(peers.floor, peers)
    peers.undo()
    yield "ansible", until_it_works(peers.ansible, peers)
    peers.disconnect()
    yield "idle ansible", seconds(play_in_vain, peers)
    peers.undo()
    yield "manual", until_it_works(peers.manual, peers)
    peers.undo()


def until_it_works(way, peers):
    """Now and then Docker fails an attach, which no peer tries again. That run is not counted."""
    for _ in range(2):
        try:
            return seconds(way)
        except SystemExit as failure:
            print(f"  {way.__name__} failed: {str(failure).strip()[-200:]}", file=sys.stderr)
            peers.undo()
    return seconds(way)


def up_in_vain(glmctl):
    if changes := glmctl.up():
        raise SystemExit(f"a second `swarm up` made changes: {changes}")


def play_in_vain(peers):
    if re.search("changed=[1-9]", told := peers.ansible()):
        raise SystemExit(f"a second run of the playbook made changes:\n{told}")
