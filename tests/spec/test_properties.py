"""What holds for any input."""

import json
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from provision.assets import INVENTORIES
from provision.errors import BadInput
from provision.spec import fold_hosts, parse_inventory
from provision.spec.hosts import expand_hosts
from tests.spec.reading import PATH, read

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)

EXAMPLE = (INVENTORIES / "mlu370-2x8.yaml").read_text()
SYNTAX = st.text("[]{}:,-&*!|>'\"%@#?<\\/ \t\n\0\u00a0\x85a01", max_size=6)
SECTIONS = ["ssh", "image", "network", "container", "mounts", "env", "nodes", "jobs", "version"]
KEYS = ["host", "name", "key", "jump", "devices", "subnet", "shm", "command", "target", "<<"]
TREES = st.recursive(
    st.none() | st.integers(-1, 9) | SYNTAX | st.sampled_from(["a", "/a", "a[1-2]"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from([*SECTIONS, *KEYS, "[key]", ""]), inner, max_size=3)
    ),
    max_leaves=8,
)


def assert_read_or_refused(text: str) -> None:
    try:
        assert parse_inventory(text, PATH).nodes
    except BadInput as refusal:
        assert refusal.problems
        for problem in refusal.problems:
            assert re.fullmatch(r"glmctl\.yaml(:[1-9]\d*)?", problem.where)
            assert problem.cause and problem.fix


@seeded
@given(st.integers(0, len(EXAMPLE)), st.integers(0, 9), SYNTAX)
def test_any_slip_of_the_hand_is_read_or_refused(at: int, cut: int, typed: str) -> None:
    assert_read_or_refused(EXAMPLE[:at] + typed + EXAMPLE[at + cut :])


@seeded
@given(st.dictionaries(st.sampled_from(SECTIONS), TREES, max_size=3))
def test_any_shape_is_read_or_refused(sections: dict[str, object]) -> None:
    assert_read_or_refused(json.dumps({"accelerator": "cpu", "nodes": ["a"], **sections}))


@seeded
@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\ufffd")))
def test_any_quoted_env_value_arrives_unchanged(value: str) -> None:
    escaped = "".join(f"\\U{ord(character):08x}" for character in value)
    assert read(f'env: {{X: "{escaped}"}}').env == {"X": value}


@seeded
@given(st.text("ab01-_.:@[],% ;$`'", max_size=12))
def test_no_accepted_host_reads_as_an_option_or_as_shell(text: str) -> None:
    try:
        targets = expand_hosts(text)
    except ValueError as refusal:
        assert str(refusal)
    else:
        assert all(re.fullmatch(r"[\w:][\w.:%-]*", target.host) for target in targets)


@seeded
@given(st.sets(st.from_regex(r"[ab][0-9]{0,3}(-[0-9]{1,2})?", fullmatch=True), min_size=1))
def test_folded_hosts_can_be_pasted_into_an_inventory(names: set[str]) -> None:
    assert sorted(target.host for target in expand_hosts(fold_hosts(names))) == sorted(names)


@seeded
@given(st.lists(st.text(min_size=1) | SYNTAX.filter(bool), min_size=1))
def test_any_names_fold(names: list[str]) -> None:
    assert fold_hosts(names)
