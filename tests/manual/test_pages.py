"""The manual's links lead somewhere, and its commands and inventories are real ones."""

import re
import shlex
from itertools import takewhile

import pytest
import typer.main

from provision.cli import app
from provision.health.doctor import CHECKS
from tests.spec.reading import read
from tests.support.manual import DOCS, PAGES, ROOT, examples, prose

CALL = re.compile(r"(?m)(?:^|[|;&(]) *(?:\w+=\S* +)*glmctl (.*)")


def links(page):
    """The relative ones, as (file, anchor)."""
    for path, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def calls(script):
    """The arguments of each glmctl command in it."""
    for line in CALL.findall(script.replace("\\\n", " ")):
        words = shlex.shlex(line, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        yield list(takewhile(lambda word: not re.fullmatch(r"[|;&<>)]+", word), words))


def disarmed(command):
    """It still parses, and then does nothing."""
    for part in (command, *command.params):
        part.callback = None
    for subcommand in getattr(command, "commands", {}).values():
        disarmed(subcommand)
    return command


@pytest.fixture(scope="module")
def parse():
    command = disarmed(typer.main.get_command(app))
    return lambda words: command.main(words, "glmctl", standalone_mode=False)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert set(DOCS.iterdir()) <= {file for file, _ in links(ROOT / "README.md")}


@pytest.mark.parametrize("example", [e for e in examples("sh") if CALL.search(e.text)], ids=str)
def test_every_command_parses(parse, example):
    for words in calls(example.text):
        parse(words)


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("glmctl swarm sideways", "No such command"),
        ("dmesg | glmctl explain - \\\n  --loudly  # why", "No such option"),
        ('id="$(A=1 glmctl launch --nodes two)"', "valid int"),
        ("glmctl cp here > there", "Missing"),
    ],
)
def test_a_wrong_command_would_be_noticed(parse, script, complaint):
    [words] = calls(script)
    with pytest.raises(Exception, match=complaint):
        parse(words)


@pytest.mark.parametrize("example", examples("yaml"), ids=str)
def test_every_inventory_loads(example):
    assert read(example.text).nodes


def test_every_check_of_doctor_has_a_row():
    table = prose(DOCS / "diagnosis.md").partition("## `doctor`")[2].partition("\n## ")[0]
    assert set(re.findall(r"(?m)^\| `(.*?)` \|", table)) == {"hosts", *CHECKS}
