"""Which refusals say that nothing was changed."""

import pytest

from provision.cli.commands import COMMANDS, MAY_CHANGE


def test_the_commands_that_may_change_something_exist():
    assert set(MAY_CHANGE) <= {path for path, _, _ in COMMANDS}


@pytest.mark.parametrize(
    "line",
    ["swarm up", "swarm down", "image build", "launch smoke", "stop", "exec true", "cp a :/b"],
)
def test_a_command_that_may_change_something_says_that_it_did_not(here, line):
    said = here(*line.split(), code=2).err
    assert said.count("error:") == 1 and said.endswith("\nNothing was changed.\n")


@pytest.mark.parametrize(
    "line", ["report a.log", "explain a.log", "compare a b", "render --out a", "runs", "doctor"]
)
def test_a_command_that_only_looks_does_not(here, line):
    said = here(*line.split(), code=2).err
    assert said.startswith("error:") and "Nothing was changed" not in said
