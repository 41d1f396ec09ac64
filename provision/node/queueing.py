"""Who gets which hosts: whole free ones, the highest priority first, and then the oldest."""

from typing import Collection, Dict, List, NamedTuple, Tuple


class Waiting(NamedTuple):
    id: str
    priority: int
    nodes: int
    candidates: List[str]


def assign(
    waiting: List[Waiting], held: Dict[str, str], lost: Collection[str] = ()
) -> Tuple[Dict[str, List[str]], Dict[str, str]]:
    """The hosts of each run that can start, and what each of the others waits for.

    `waiting` has the oldest first, and `held` maps hosts to runs. Nobody overtakes a run that
    waits, or a stream of small runs would starve a large one.
    """
    held = dict(held)
    reserved: Dict[str, str] = {}
    starts, reasons = {}, {}
    for run in sorted(waiting, key=lambda run: -run.priority):
        idle = [host for host in run.candidates if host not in held and host not in lost]
        free = [host for host in idle if host not in reserved]
        if len(free) >= run.nodes:
            starts[run.id] = free[: run.nodes]
            held.update(dict.fromkeys(starts[run.id], run.id))
            continue
        holders = sorted({held[host] for host in run.candidates if host in held})
        ahead = sorted({reserved[host] for host in run.candidates if host in reserved})
        reason = "it needs {} host{} and {} free".format(
            run.nodes,
            "s" * (run.nodes > 1),
            "1 is" if len(idle) == 1 else "{} are".format(len(idle)),
        )
        reason += "; running: " + ", ".join(holders) if holders else ""
        silent = [host for host in run.candidates if host in lost]
        reason += "; not answering: " + ", ".join(silent) if silent else ""
        reasons[run.id] = reason + ("; first in line: " + ", ".join(ahead) if ahead else "")
        if len(run.candidates) - len(silent) >= run.nodes:  # else its wait may never end
            reserved = dict(dict.fromkeys(run.candidates, run.id), **reserved)
    return starts, reasons
