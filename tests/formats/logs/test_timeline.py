import pytest

from provision.formats.logs.packed import PAGE
from tests.formats.logs.writing import BANNER, glm, megatron, numbers, read


def run(steps, ms=1.0, prefix=""):
    return "".join(prefix + glm(step, ms) for step in steps)


@pytest.mark.parametrize(
    ("steps", "spans"),
    [
        ([50, 100, 150], [50, 50, 50]),
        ([5050, 5100], [50, 50]),
        ([1, 10, 20], [1, 9, 10]),
        ([50, 100, 150, 170], [50, 50, 50, 20]),
        ([50, 100, 250, 300], [50, 50, 50, 50]),  # lost lines
        ([700], [1]),
    ],
)
def test_a_line_spans_the_log_interval(steps, spans):
    assert [step.span for step in read(run(steps)).steps] == spans


def test_a_later_attempt_replaces_what_it_goes_back_over():
    log = read(run([10, 20, 30, 40, 50]) + run([30, 40], ms=2))
    assert [step[:2] for step in log.steps] == [(10, 1), (20, 1), (30, 2), (40, 2)]
    assert (log.restarts, {step.span for step in log.steps}) == (1, {10})


def test_a_banner_tells_a_repeated_step_from_an_echo():
    log = read(BANNER + run([10, 20]) + BANNER + run([20, 30], ms=2))
    assert ([step.ms for step in log.steps], log.restarts) == ([1, 2, 2], 1)


def test_each_attempt_has_its_own_interval():
    log = read(run([1, 2, 3]) + BANNER + run([200, 250, 300]))
    assert [step.span for step in log.steps] == [1, 1, 1, 50, 50, 50]


def test_a_resume_between_two_lines_shortens_the_first_span():
    log = read(run([50, 100, 150]) + "resumed from iteration 120 in /save\n" + run([150, 200]))
    assert [step.span for step in log.steps] == [50, 50, 30, 50]


def test_mishaps_go_with_the_steps_that_are_replaced():
    log = read(megatron(1) + megatron(2, None, 1, 1) + megatron(3) + megatron(2))
    assert (log.skipped_steps, log.nan_steps) == (0, [])


@pytest.mark.parametrize("prefix", ["gpu{}: ", " {}: ", "[default{}]:", "[1,{}]<stdout>:"])
def test_a_rank_that_lags_is_no_restart(prefix):
    a, b = prefix.format(1), prefix.format(2)
    log = read(run([1, 2, 3], 1, a) + run([1, 2], 2, b) + run([4], 1, a) + run([3, 4], 2, b))
    assert ([step[:2] for step in log.steps], log.restarts) == ([(n, 1) for n in (1, 2, 3, 4)], 0)


def test_a_restart_on_another_host_is_one():
    log = read(run([1, 2, 3], 1, "gpu1: ") + run([2, 3], 2, "gpu2: "))
    assert ([step.ms for step in log.steps], log.restarts) == ([1, 2, 2], 1)


def test_packed_steps_are_exact_and_can_be_taken_back():
    def lines(steps):
        return "".join(glm(step, step / 10, float(f"9.{step:06d}e-4")) for step in steps)

    log = read(lines(range(1, 4 * PAGE)) + lines(range(PAGE + 5, 3 * PAGE + 9)))
    wanted = [(n, n / 10, float(f"9.{n:06d}e-4"), 1, None) for n in range(1, 3 * PAGE + 9)]
    assert list(log.steps) == wanted
    assert (log.steps[::-700], log.steps[-1]) == (wanted[::-700], wanted[-1])


def test_a_log_with_no_steps_states_nothing():
    log = read("hello\n")
    assert (numbers(log), log.format, log.restarts, log.skipped_steps) == ([], None, 0, None)
