"""What `report` and `compare` must not do with a slip of the hand, or a run cut short."""

import json
import subprocess

import pytest

from tests.support.glmctl import GLMCTL


@pytest.fixture
def glmctl(tmp_path):
    line = " iteration {:8d}/    1000 | elapsed time per iteration (ms): 10.0 | lm loss 5.0E+00 |\n"
    for name, last in (("long.log", 200), ("short.log", 30)):
        (tmp_path / name).write_text("".join(map(line.format, range(10, last + 1, 10))))
    return lambda words: subprocess.run(
        [*GLMCTL, *words.split()], cwd=tmp_path, capture_output=True, text=True
    )


def test_a_page_never_replaces_a_log(glmctl, tmp_path):
    before = (tmp_path / "long.log").read_text()
    assert glmctl("report long.log --html long.log").returncode == 2
    assert (tmp_path / "long.log").read_text() == before


def test_unequal_lengths_and_networks_are_warned_of(glmctl):
    result = glmctl("compare long.log short.log --network Ethernet,InfiniBand --json")
    warnings = " ".join(json.loads(result.stdout)["warnings"])
    assert "ends at step 200 and the other at 30" in warnings
    assert "The network differs: Ethernet against InfiniBand" in warnings


def test_the_cards_setting_is_not_silently_ignored(glmctl):
    result = glmctl("report long.log --job base-perf --cards 16 --set cards=8")
    assert (result.returncode, "--cards 8" in result.stderr) == (2, True)
