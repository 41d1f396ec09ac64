"""Carries a plan out. Hosts move on their own, and wait only where a phase says so."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from provision.cluster.change import Change, Phase, Want
from provision.cluster.facts import Facts
from provision.errors import GlmctlError, Problem
from provision.remote import WIDTH, Fleet, merged, problems_of
from provision.spec import fold_hosts

log = logging.getLogger(__name__)

Plan = dict[Phase[Any], list[Change]]


def make_plan(phases: Sequence[Phase[Want]], want: Want, facts: Facts) -> Plan:
    return {phase: list(phase.plan(want, facts)) for phase in phases}


def changes_of(plan: Plan) -> list[Change]:
    return [change for changes in plan.values() for change in changes]


def summarised(changes: Sequence[Change]) -> list[str]:
    """A line for each kind of change, with its hosts as a range."""
    hosts = defaultdict(list)
    for change in changes:
        hosts[str(change)].append(change.host)
    return [f"{fold_hosts(names)}: {what}" for what, names in hosts.items()]


def apply(plan: Plan, fleet: Fleet) -> None:
    """After a failure, what is under way finishes and nothing more starts."""
    left: dict[Phase[Any], dict[str, list[Change]]] = {phase: defaultdict(list) for phase in plan}
    for phase, changes in plan.items():
        for change in changes:
            left[phase][change.host].append(change)
    running: dict[Future[None], tuple[Phase[Any], str]] = {}
    announced: set[Phase[Any]] = set()
    problems: list[Problem] = []

    def ready() -> Iterator[tuple[Phase[Any], str]]:
        started = set(running.values())
        for phase, hosts in left.items():
            if not any(left.get(other) for other in phase.after_all):
                for host in list(hosts)[: 1 if phase.one_at_a_time else None]:
                    waiting = any(host in left.get(other, ()) for other in phase.after_own)
                    if not waiting and (phase, host) not in started:
                        yield phase, host

    pool = ThreadPoolExecutor(WIDTH)
    try:
        while True:
            for phase, host in [] if problems else list(ready()):
                if phase not in announced:
                    announced.add(phase)
                    log.info("\n".join(summarised(plan[phase])))
                running[pool.submit(_apply_all, left[phase][host], fleet)] = phase, host
            if not running:
                break
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                phase, host = running.pop(future)
                del left[phase][host]
                if error := future.exception():
                    problems += problems_of(error, host)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    if problems:
        raise GlmctlError(*merged(problems))


def _apply_all(changes: Sequence[Change], fleet: Fleet) -> None:
    for change in changes:
        change.apply(fleet)
