"""Whether an attempt is getting on: its steps, its loss, and what its hosts do meanwhile."""

import re
import time
from typing import Dict, List, Optional

from . import verdict
from .files import Json

PACE_MULTIPLE = 10
PAUSE_MULTIPLE = 3  # of the longest gap so far, which was an evaluation or a save
IDLE_SECONDS = 30  # while no host computes, prints or waits for a disk
BUSY_SECONDS = 600  # a first evaluation looks like ranks that spin in a collective
PATIENT_SECONDS = 1800  # for start-up, and for a run that would not be restarted
BAD_STEPS, BAD_LINES = 5, 20


class Progress:
    """Times are seconds on any one clock. `kept` is saved with the attempt."""

    def __init__(self, request: Json, kept: Json, hosts: List[str], clock: float) -> None:
        self.patterns, self.wish = request["patterns"], request.get("recovery", {})
        self.kept, self.hosts = kept, hosts
        self.stepped_at: Optional[float] = None
        self.moved_at = self.spoke_at = clock
        self.busy_at = dict.fromkeys(hosts, clock)
        self.vitals: Dict[str, Json] = {}
        self.bad_steps = self.bad_lines = 0
        self.bad_since = clock

    def read(self, text: str, clock: float) -> None:
        self.spoke_at = clock
        if self._has("bad_loss", text):
            for line in text.splitlines():
                self._read_piece(line, clock)
        else:
            self._read_piece(text, clock)

    def _has(self, name: str, text: str) -> bool:
        return name in self.patterns and bool(re.search(self.patterns[name], text))

    def _read_piece(self, text: str, clock: float) -> None:
        kept, steps = self.kept, verdict.steps_in(text, self.patterns)
        is_new = bool(steps) and steps[-1] != kept.get("last_step")
        if is_new or self._has("unnumbered_step", text):
            self._note_step(steps, clock)
        elif self._has("progress_bar", text):
            self.moved_at = clock
        if self._has("bad_loss", text):
            self.bad_since = self.bad_since if self.bad_lines else clock
            self.bad_steps, self.bad_lines = self.bad_steps + is_new, self.bad_lines + 1
        elif self._has("loss", text):
            self.bad_steps = self.bad_lines = 0
            kept["last_good_step"] = kept.get("last_step")

    def _note_step(self, steps: List[int], clock: float) -> None:
        kept = self.kept
        if self.stepped_at is not None and clock > self.stepped_at:
            gap = round(clock - self.stepped_at, 3)
            kept["gaps"] = [*kept.get("gaps", ())[-14:], gap]
            kept["longest"] = max(gap, kept.get("longest", 0))
        self.stepped_at = self.moved_at = clock
        kept.setdefault("first_step_at", time.time())
        kept["last_step_at"] = time.time()
        if steps:
            kept.setdefault("first_step", steps[0])
            kept["last_step"] = steps[-1]

    def note_vitals(self, host: str, vitals: Json) -> None:
        self.vitals[host] = vitals

    def _pace(self) -> float:
        gaps = sorted(self.kept.get("gaps", ())) or [0]
        return float(gaps[len(gaps) // 2])

    def divergence(self, clock: float) -> Optional[Json]:
        """One bad step proves nothing: fp16 skips it, and goes on."""
        lasts = clock - self.bad_since > max(IDLE_SECONDS, BAD_STEPS * self._pace())
        if self.bad_steps >= BAD_STEPS or (self.bad_lines >= BAD_LINES and lasts):
            return verdict.failure(verdict.FROM_HOST, "diverged", "", "the loss is NaN or infinite")
        return None

    def hang(self, clock: float) -> Optional[Json]:
        """`is_certain` is false where the run is better warned of than ended."""
        for host in self.hosts:
            vitals = self.vitals.get(host, {})
            if vitals.get("busy") or vitals.get("on_disk"):
                self.busy_at[host] = clock
            if vitals.get("frozen") and self.wish.get("hang_after") != 0:
                reason = "it hangs: {} is frozen by a stop signal".format(vitals["frozen"])
                return dict(
                    verdict.failure(verdict.FROM_HOST, "hang", host, reason), is_certain=True
                )
        has_steps = "first_step_at" in self.kept
        waited = clock - (self.moved_at if has_steps else self.spoke_at)
        limit = self._limit(clock)
        if not limit or waited <= limit:
            return None
        host = self._suspect(clock)
        reason = "it hangs: no {} for {:.0f} s".format(
            "new step" if has_steps else "output", waited
        )
        reason += "" if host else ", and glmctl cannot tell which host is at fault"
        is_wanted = any(map(self.wish.get, ("restarts", "hang_after", "prints_steps")))
        failure = verdict.failure(verdict.FROM_LAUNCHER, "hang", host, reason)
        return dict(failure, is_certain=is_wanted or waited > PATIENT_SECONDS)

    def _limit(self, clock: float) -> float:
        """0 where there is none."""
        if self.wish.get("hang_after") is not None:
            return float(self.wish["hang_after"])
        if self.vitals and all(vitals["ranks_gone"] for vitals in self.vitals.values()):
            return 0  # the script is past its training
        if len(self.kept.get("gaps", ())) < 2:
            return PATIENT_SECONDS * bool(self.wish.get("prints_steps"))
        is_idle = clock - max(self.spoke_at, *self.busy_at.values()) > IDLE_SECONDS * 0.8
        usual = max(PACE_MULTIPLE * self._pace(), PAUSE_MULTIPLE * self.kept["longest"])
        return float(max(usual, IDLE_SECONDS if is_idle else BUSY_SECONDS))

    def _suspect(self, clock: float) -> str:
        """The one host that waits for a disk or a driver, or rests while the others spin."""
        on_disk = [host for host, vitals in self.vitals.items() if vitals["on_disk"]]
        idle = [host for host in self.hosts if clock - self.busy_at[host] > IDLE_SECONDS / 2]
        return next((found[0] for found in (self.hosts, on_disk, idle) if len(found) == 1), "")
