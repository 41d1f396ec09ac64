import pytest
from hypothesis import given
from hypothesis import strategies as st

from provision.formats.pasted import by_host, clean

PREFIXES = ["gpu01: ", "n1 out: ", " 0: ", "> ", "# ", "[1,0]<stdout>:", "2031-02-03T04:05:06Z "]
lines = st.lists(st.from_regex(r"[a-z]{1,5} = [0-9]{1,4}", fullmatch=True), min_size=2, max_size=5)


@given(lines, st.lists(st.sampled_from(PREFIXES), max_size=2), st.sampled_from(["\n", "\r\n"]))
def test_prefixes_go_even_when_nested(lines, prefixes, end):
    pasted = "".join("".join(prefixes) + line + end for line in lines)
    assert clean(pasted) == "\n".join(lines) + "\n"


@pytest.mark.parametrize("escape", ["\x1b", "", "^[", "\\033", "\ufffd"])
def test_colour_codes_go_with_or_without_their_escape(escape):
    assert clean(f"```text\n{escape}[4mGPU0\u00a0GPU1{escape}[0m\n```\n") == "GPU0 GPU1\n"


def test_keys_are_no_prefixes():
    text = "State: Active\nRate: 100\nLMC: 0\n"
    assert clean(text) == text


def test_interleaved_hosts_are_parted():
    text = "$ pdsh tool\nn1: a\nn2: c\nn1: b\nn2: d"
    assert by_host(text) == {None: "$ pdsh tool\n", "n1": "a\nb\n", "n2": "c\nd"}


def test_interleaved_tasks_are_parted():
    assert by_host("0: a\n1: c\n0: b\n1: d\n") == {None: "a\nb\nc\nd\n"}
