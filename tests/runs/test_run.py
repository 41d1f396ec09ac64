import pytest

from provision.errors import BadInput
from provision.runs.run import Run, pick_run

RUNS = [
    Run("run-0100", user="ops", operator="bo"),
    Run("run-0010", user="ops", operator="al"),
    Run("run-0001", user="ops", operator="al"),
]


@pytest.mark.parametrize("wanted", [None, "10", "0010", "run-10", "run-0010"])
def test_by_id_by_number_or_ones_own_newest(wanted: str | None) -> None:
    assert pick_run(RUNS, wanted, "ops", "al").id == "run-0010"


@pytest.mark.parametrize("wanted", ["2", "", "0", "run-", "smoke"])
def test_no_such_run(wanted: str) -> None:
    with pytest.raises(BadInput, match="there is no run"):
        pick_run(RUNS, wanted, "ops", "al")


def test_a_colleagues_run_under_the_same_login_is_never_the_default() -> None:
    with pytest.raises(BadInput, match="you have launched no run"):
        pick_run(RUNS, None, "ops", "cy")


def test_a_record_may_hold_more_than_is_known_here() -> None:
    assert Run.from_record({"id": "run-0001", "state": "failed", "later": 1}).is_over
