"""Ends runs, and waits until their ranks are gone."""

from provision.errors import GlmctlError, Problem
from provision.runs.desk import Desk
from provision.runs.run import Run

# Ranks get five seconds to go; a host that does not answer is tried for twenty.
PATIENCE_SECONDS = 45


def stop_runs(desk: Desk, runs: list[Run]) -> list[Run]:
    for run in runs:
        desk.ask_to_stop(run)
    ended = [desk.read(run, None, PATIENCE_SECONDS)[0] for run in runs]
    for run in ended:
        if not run.is_over:
            cause = "has not stopped yet, as the supervisor does not answer"
            fix = "Run `glmctl swarm up`. The request stands, and is carried out then."
            raise GlmctlError(Problem(cause, fix, run.id))
    return ended
