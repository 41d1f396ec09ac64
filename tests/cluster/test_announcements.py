from types import SimpleNamespace

import pytest

from provision.cluster.announcements import unheard

MEMBERS = {name: SimpleNamespace(address=name) for name in "abcd"}


@pytest.mark.parametrize(
    ("views", "expected"),
    [
        ("abcd abcd abcd abcd", []),
        ("abcd abd abcd abcd", ["c"]),
        ("ab abcd abcd abcd", ["c", "d"]),
        ("abc abc abc d", []),  # behind a firewall, where no restart helps
        ("a b c d", []),
    ],
)
def test_a_host_is_unheard_if_some_know_it_and_others_do_not(views, expected):
    assert unheard(MEMBERS, dict(zip("abcd", map(set, views.split()), strict=True))) == expected
