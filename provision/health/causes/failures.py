"""Explains a run and a failed `swarm up`, of which more is known than a log tells."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from provision.errors import Problem
from provision.health.causes.fallout import UNKNOWN
from provision.health.causes.scan import Scan
from provision.health.causes.speakers import Roll
from provision.health.finding import Finding
from provision.runs.run import Run

# The others are about jobs, and their fixes would mislead here.
_OF_SWARM_UP = (
    "container_toolkit_missing",
    "device_lost",
    "disk_full",
    "driver_mismatch",
    "no_device",
    "overlay_attach_timeout",
    "swarm_port_blocked",
)


def findings_of_run(run: Run, scan: Scan, members: Sequence[Mapping[str, Any]]) -> list[Finding]:
    """`scan` has been fed the run's log. The record's own reason counts as its last line."""
    by_host = {member["host"]: member for member in members}
    roll = Roll([by_host[host] for host in run.hosts if host in by_host], run.failed_host)
    if run.state != "failed":
        findings = scan.finish(roll)
        # Whatever else its log shows, a run that succeeded has outlived, and a stop has caused.
        return [f for f in findings if not run.is_over or f.cause == "loss_diverged"]
    reason = (run.reason or "").encode(errors="replace")
    scan.feed(b"\n" + reason + b"\n")
    findings = scan.finish(roll)
    if findings:
        return findings
    evidence = "\n".join(scan.last_lines)
    return [Finding(UNKNOWN.name, run.failed_host, evidence, UNKNOWN.fix, UNKNOWN.summary)]


def explained(problem: Problem) -> Problem:
    """Names the cause behind an engine's words, and its fix where the problem has none."""
    scan = Scan()
    scan.feed(problem.cause.encode(errors="replace"))
    for finding in scan.finish():
        if finding.cause in _OF_SWARM_UP:
            fix = finding.fix if "says more" in problem.fix else problem.fix
            return replace(problem, fix=f"The cause: {finding.summary} ({finding.cause}).\n  {fix}")
    return problem
