"""DeepSpeed's hostfile, as `init --from` reads it."""

import pytest

from tests.spec.saved import SAVERS, convert, refusal

HOSTFILE = """\
# rack 1
gpu02 slots=8
gpu01\t slots = 4  # two cards are out
ops@192.0.2.7:2200 slots=8 max_slots=8
2001:db8::7 slots=1
n[1-2] slots=2
"""


@pytest.mark.parametrize("form", SAVERS)
def test_saved_forms(form, tmp_path):
    hosts, notes = convert(tmp_path, SAVERS[form](HOSTFILE))
    assert [(host.host, host.slots, host.login) for host in hosts] == [
        ("gpu02", 8, {}),
        ("gpu01", 4, {}),
        ("192.0.2.7", 8, {"user": "ops", "port": 2200}),
        ("2001:db8::7", 1, {}),
        ("n1", 2, {}),
        ("n2", 2, {}),
    ]
    assert notes == []


def test_a_list_of_hosts_leaves_slots_to_discovery(tmp_path):
    assert [(h.host, h.slots) for h in convert(tmp_path, "b\na\n").hosts] == [
        ("b", None),
        ("a", None),
    ]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a slots=8\nb slots=8\nA slots=4", "hosts:3: A is already on line 1"),
        ("a slots=8 b slots=8", "hosts:1: this line is not `HOST slots=N`"),
        ("a 8", "hosts:1: this line is not `HOST slots=N`"),
        ("a:8", "may be a port or"),
        ("workers\na slots=8", "hosts:1: this line has no `slots=N`, and line 2 has"),
        ("a slots=8x", "expected a whole number"),
        ("a slots=0", "out of range"),
        ("$(id) slots=1", "is not a host"),
        ("# nothing\n", "no host to convert"),
        ("a[1-9999] slots=1\n" * 2000, "hosts:2: there are more than 10000 hosts"),
        ("a" * 70_000, "over 65536 characters"),
        ("#" * 2**20 + "\n", "over 1 MiB"),
        (b"\x1f\x8b\x08\x00\x00", "not a text file"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_refusals(text, said, tmp_path):
    assert said in refusal(tmp_path, text)


def test_it_has_no_groups(tmp_path):
    assert "Leave --group out" in refusal(tmp_path, "a slots=1", "gpu")
