"""The rendered text. tests/deepspeed_releases gives it to DeepSpeed itself."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jinja2 import UndefinedError

from provision.jobs.launch_files import render_env_file, render_hostfile, shared_env
from provision.jobs.templates import render_template


def test_a_hostfile_is_its_members_lines_in_order() -> None:
    members = [("glm-b", 8), ("glm-a", 16)]
    assert render_hostfile(iter(members)) == "glm-b slots=8\nglm-a slots=16\n"
    assert render_hostfile(members) == "".join(render_hostfile([member]) for member in members)


def test_an_env_file_has_no_comment_or_blank_line() -> None:
    assert render_env_file({"B": "^lo,docker", "A": "/a:/b"}) == "A=/a:/b\nB=^lo,docker\n"
    assert render_env_file({}) == ""


def test_only_what_all_hosts_agree_on_is_shared() -> None:
    first = {"SAME": "1", "DIFFERS": "eth0", "FIRST_ONLY": "1"}
    second = {"SAME": "1", "DIFFERS": "eth1", "SECOND_ONLY": "1"}
    assert shared_env([first, second]) == {"SAME": "1"}
    assert shared_env([]) == {}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("X", value) for value in ["", "a=b", "%n", "a b", "$HOME", "~/a", "a\n", "语料"]),
        ("UID", "1000"),
        ("PYTHONPATH", "/lib"),
        ("A;B", "1"),
    ],
)
def test_what_the_file_cannot_carry_stays_out(name: str, value: str) -> None:
    assert shared_env([{name: value}]) == {}
    with pytest.raises(ValueError, match=f"cannot carry {name}"):
        render_env_file({name: value})


def test_a_missing_template_value_is_an_error() -> None:
    with pytest.raises(UndefinedError):
        render_template("hostfile.txt.j2")


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(st.lists(st.text(st.characters(codec="ascii"), max_size=3) | st.text(), max_size=30))
def test_a_shell_reads_every_shared_value_back_unquoted(values: list[str]) -> None:
    env = shared_env([{f"V{n}": value for n, value in enumerate(["plain", *values])}])
    exports = "".join(f"export {line}; " for line in render_env_file(env).splitlines())
    echoes = "".join(f'printf "%s\\n" "${name}"; ' for name in env)
    output = subprocess.check_output(["sh", "-c", exports + echoes], text=True)
    assert output.splitlines() == list(env.values())
