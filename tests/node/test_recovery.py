import pytest

from provision.health.causes import repeating_causes
from provision.node import recovery, verdict
from provision.node.progress import Progress
from provision.node.queueing import Waiting, assign
from provision.runs.patterns import PATTERNS

HOSTS = ["a", "b"]
RESTING = {"busy": False, "on_disk": False, "frozen": None, "ranks_gone": False}
BUSY = RESTING | {"busy": True}


def watched(gaps, vitals=(RESTING, RESTING), **wish):
    """A run whose last step came at time 0."""
    request = {"patterns": PATTERNS, "recovery": {"restarts": 1} | wish}
    clock = -sum(gaps)
    progress = Progress(request, {}, HOSTS, clock)
    for step, gap in enumerate([0, *gaps] if gaps else []):
        clock += gap
        progress.read(f"step {step} loss 2.5\n", clock)
    for host, state in zip(HOSTS, vitals, strict=True):
        progress.note_vitals(host, state)
    return progress


def first_hang(progress):
    return next(((s, found) for s in range(7200) if (found := progress.hang(s))), (None, None))


@pytest.mark.parametrize(
    ("gaps", "vitals", "wish", "seconds"),
    [
        ([1] * 5, (RESTING, RESTING), {}, 31),
        ([20] * 5, (RESTING, RESTING), {}, 201),
        ([1] * 5, (BUSY, BUSY), {}, 601),
        ([1, 1, 900, 1, 1], (BUSY, BUSY), {}, 2701),  # it has been seen to evaluate
        ([1] * 5, (RESTING | {"on_disk": True}, RESTING), {}, 601),
        ([1] * 5, (RESTING | {"ranks_gone": True},) * 2, {}, None),
        ([1] * 5, (BUSY, BUSY), {"hang_after": 5}, 6),
        ([1] * 5, (RESTING, RESTING | {"frozen": "rank 1"}), {}, 0),
        ([1] * 5, (RESTING, RESTING | {"frozen": "rank 1"}), {"hang_after": 0}, None),
        ([], (RESTING, RESTING), {}, None),
        ([], (RESTING, RESTING), {"hang_after": 90}, 91),
        ([], (RESTING, RESTING), {"prints_steps": True}, 1801),
    ],
)
def test_when_a_run_hangs(gaps, vitals, wish, seconds):
    assert first_hang(watched(gaps, vitals, **wish))[0] == seconds


def test_a_hang_names_the_host_that_rests_or_says_that_it_cannot():
    assert first_hang(watched([1] * 5, (BUSY, RESTING)))[1]["host"] == "b"
    unsure = first_hang(watched([1] * 5, (BUSY, BUSY)))[1]
    assert (unsure["host"], "cannot tell" in unsure["reason"]) == ("", True)


def test_a_run_that_would_not_restart_is_warned_first():
    progress = watched([1] * 5, restarts=0)
    assert [progress.hang(clock)["is_certain"] for clock in (40, 1801)] == [False, True]


@pytest.mark.parametrize(
    ("losses", "diverges"),
    [("2 NAN 2 NAN NAN NAN 2 NAN NAN", False), ("2 NAN NAN NAN NAN NAN", True)],
)
def test_only_a_lasting_nan_is_divergence(losses, diverges):
    progress = watched([])
    lines = (f" iteration {n}/ 99 | lm loss {loss} |\n" for n, loss in enumerate(losses.split(), 1))
    progress.read("".join(line * 64 for line in lines), 0)  # every rank prints it
    assert bool(progress.divergence(1)) == diverges
    assert progress.kept["last_good_step"] == (1 if diverges else 7)


def test_glm_retries_a_nan_without_a_new_step():
    progress = watched([1] * 5)
    progress.read("Found NaN loss, skip backward\n" * 64, 1)
    assert [bool(progress.divergence(clock)) for clock in (2, 40)] == [False, True]


def test_a_killed_rank_and_a_lost_host_outweigh_their_fallout():
    fallout = verdict.judge_fault("a", verdict.death("rank 0", 134))
    killed = verdict.judge_fault("b", verdict.death("rank 1", 137))
    lost = verdict.judge_loss("c", "Connection timed out")
    assert verdict.first_cause([fallout, killed]) == killed
    assert verdict.first_cause([fallout, killed, lost]) == lost


@pytest.mark.parametrize(
    ("code", "log", "cause"),
    [
        (1, "step 1\ntorch.OutOfMemoryError: CUDA out of memory.\nstep 2\n", "device_oom"),
        (1, "CUDA out of memory, trying 8\nstep 1\nstep 2\nstep 3\nNCCL error\n", None),
        (137, "CUDA out of memory, trying 8\n", None),
        (2, "train.py: error: unrecognized arguments: --lazy-loader\n", "bad_argument"),
    ],
)
def test_causes_that_would_only_repeat(code, log, cause):
    request = {"patterns": PATTERNS, "recovery": {"repeats": repeating_causes()}}
    failure = verdict.judge_fault("a", verdict.death("rank 0", code))
    assert recovery.repeating_cause(request, failure, log) == cause


def test_a_run_that_dies_at_the_same_step_is_given_up_after_three_more_attempts():
    attempts, verdicts = [], []
    for _ in range(4):
        attempts.append({"fault": {"kind": "rank_died"}, "last_step": 150})
        attempts[-1]["progressed"] = recovery.has_progressed(attempts, has_saved=False)
        verdicts.append(recovery.why_not_again(9, attempts, None))
    assert verdicts == [None, None, None, "; it has made no progress in 3 attempts"]
    assert "used up" in recovery.why_not_again(1, attempts[:2], None)


def test_spares_come_first_and_must_fit():
    slots = {"a": 8, "b": 8, "idle": 8, "small-spare": 4, "spare": 8}
    members = [{"host": h, "slots": n, "spare": "spare" in h} for h, n in slots.items()]
    assert recovery.replacements(members, ["a"], {"b"}) == {"a": "spare"}
    assert recovery.replacements(members, ["a", "b"], ()) == {"a": "spare", "b": "idle"}
    assert recovery.replacements(members, ["a", "b"], {"idle"}) == {}


def test_a_spare_serves_the_queue_only_for_a_host_that_is_out():
    run = Waiting("run-2", 0, 2, HOSTS, ["spare"])
    assert assign([run], {"a": "run-1"})[0] == {}
    assert assign([run], {}, benched={"a"})[0] == {"run-2": ["b", "spare"]}
    assert "swarm return" in assign([run], {}, {"spare"}, {"a"})[1]["run-2"]
