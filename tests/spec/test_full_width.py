# ruff: noqa: RUF001
"""Full-width punctuation is named where it is the cause, and only there."""

import pytest

from provision.errors import BadInput
from provision.spec import parse_inventory
from provision.spec.importers.ansible.yaml import read_yaml
from tests.spec.reading import PATH, problems, read

HARMLESS = "# 注意：一，二\njobs:\n  a: echo a：b，c  # 好：\n  b: echo 你好： 世界\n"


def refused(text):
    with pytest.raises(BadInput) as refusal:
        parse_inventory(text, PATH)
    return [(problem.where, problem.cause) for problem in refusal.value.problems]


def test_a_colon_on_the_first_line():
    assert refused("accelerator：NVIDIA\nnodes: [a, b]\n") == [
        ("glmctl.yaml:1", "the full-width colon `：` (U+FF1A) is not YAML's `:`")
    ]


def test_each_line_of_a_file_typed_so():
    found = refused("accelerator：nvidia\nnodes：\n  - a\n")
    assert [where for where, cause in found if "`：`" in cause] == [
        "glmctl.yaml:1",
        "glmctl.yaml:2",
    ]


@pytest.mark.parametrize(
    ("text", "character"),
    [
        ("storage： /a", "："),
        ("ssh:\n  user：ops", "："),
        ("ssh: {user：ops}", "："),
        ("nodes: [a，b]", "，"),
        ("nodes: [a、b]", "、"),
        ("nodes: [a：22]", "："),
        ("nodes:\n- 192。0。2。1", "。"),
        ("nodes:\n  － a", "－"),
        ("nodes: [a, b】", "】"),
        ("env: {A: 1，B: 2}", "，"),
        ("＃ 注释：一", "＃"),
    ],
)
def test_the_character_and_its_line_are_named(text, character):
    (problem,) = problems(HARMLESS + text)
    assert f"`{character}`" in problem.cause
    assert problem.where == f"glmctl.yaml:{len((HARMLESS + text).splitlines())}"


def test_comments_and_values_keep_it():
    assert read(HARMLESS).jobs["a"].command == "echo a：b，c"


@pytest.mark.parametrize("mistake", ["storge: /a", "card: a: b  # 卡：", "name: A，B"])
def test_it_is_not_blamed_for_another_mistake(mistake):
    (problem,) = problems(HARMLESS + mistake)
    assert problem.where == "glmctl.yaml:5" and "full-width" not in str(problem)


def test_other_mistakes_are_told_beside_it():
    comma, key = problems("nodes: [a，b]\nstorge: /a")
    assert "full-width comma" in comma.cause and "storge" in key.cause


def test_ansibles_yaml():
    with pytest.raises(BadInput, match=r"(?s)hosts.yml:2.*full-width colon"):
        read_yaml("all:\n  hosts：\n    a:\n", "hosts.yml")
