"""docs/api.md's example, Tab and `-v`, on two hosts."""

import os
import subprocess
import sys

import pytest

from tests.support.glmctl import GLMCTL
from tests.support.manual import DOCS, examples

pytestmark = [pytest.mark.lab, pytest.mark.long]


def output_of(argv, glmctl, **env):
    env = os.environ | {"GLMCTL_INVENTORY": str(glmctl.path), **env}
    return subprocess.check_output(argv, env=env, text=True)


def test_the_example_brings_a_cluster_up_and_follows_a_run(glmctl):
    script = examples("python", [DOCS / "api.md"])[1].text
    printed = output_of([sys.executable, "-c", script], glmctl.describe(2))
    assert all(glmctl.container(host) in printed for host in glmctl.hosts)
    assert "run-0001 succeeded" in printed


def test_tab_offers_that_run(glmctl):
    asking = {"_GLMCTL_COMPLETE": "complete_bash", "COMP_WORDS": "glmctl logs", "COMP_CWORD": "2"}
    assert output_of(GLMCTL, glmctl, GLMCTL_COMPLETION_SECONDS="60", **asking) == "run-0001\n"


def test_verbose_shows_commands_and_requests_for_each_host(glmctl):
    told = glmctl("-v", "swarm", "status").stderr
    for host in glmctl.hosts:
        assert f"{host.address}$ docker system dial-stdio" in told
        assert f"{host.address}> GET /version" in told
