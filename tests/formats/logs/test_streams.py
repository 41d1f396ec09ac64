"""However the bytes arrive, and whatever surrounds the lines."""

import gzip
import io
import re
import tracemalloc
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from provision.errors import BadInput
from provision.formats.logs import LogReader, read_log
from provision.formats.logs.text import BLOCK
from tests.formats.logs import writing
from tests.formats.logs.writing import bar, engine, glm, numbers, read, timer, trainer
from tests.support.images import tarred

STEPS = range(10, 60, 10)
SELF_TIMED = [
    writing.BANNER + "".join(map(write, STEPS))
    for write in (glm, writing.megatron, writing.megatron_deepspeed)
]
ENGINE = "".join(engine(step, step) + timer(step, step) for step in STEPS)
TRAINER = "".join(bar(step, 2 * step) + trainer(step) for step in STEPS)
logs = st.sampled_from([*SELF_TIMED, ENGINE, TRAINER])
places = st.integers(0, 1500)
PREFIXES = ["gpu-1.a: ", " 3: ", "[default0]:", "[1,0]<stdout>:", "2024-02-03T04:05:06.7Z "]


@given(logs, st.lists(places))
def test_any_chunking_gives_the_same(text, cuts):
    data, reader = text.encode(), LogReader()
    for start, end in pairwise([0, *sorted(cuts), None]):
        reader.feed(data[start:end])
    assert reader.finish() == read(data)


@given(logs, st.sampled_from(PREFIXES), st.sampled_from(["\n", "\r\n", "\r"]), st.integers(1, 3))
def test_prefixes_line_ends_and_echoes_change_nothing(text, prefix, end, ranks):
    assert read("".join((prefix + line + end) * ranks for line in text.split("\n"))) == read(text)


@given(logs, st.lists(places, max_size=9))
def test_colour_changes_nothing(text, cuts):
    pieces = [text[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    assert read("\x1b[1;32m".join(pieces)) == read(text)


@given(logs)
def test_no_break_spaces_change_nothing(text):
    assert read(text.replace(" ", "\xa0")) == read(text)


# No words: Hypothesis draws on the reader's own constants, and a start-up banner is no junk.
@given(logs, st.binary().filter(lambda junk: not re.search(rb"[A-Za-z]{3}", junk)))
def test_junk_between_lines_changes_nothing(text, junk):
    assert read(text.encode().replace(b"\n", b"\n" + junk + b"\n")) == read(text)


@given(logs, places)
def test_a_cut_log_gives_the_first_steps(text, end):
    steps = [step[:3] for step in read(text[:end]).steps]
    assert steps == [step[:3] for step in read(text).steps[: len(steps)]]


@given(logs, places, st.integers(0, 400), st.text("0123456789.,/|e- \n", max_size=5))
def test_a_damaged_log_still_has_its_steps_in_order(text, start, lost, patch):
    steps = read(text[:start] + patch + text[start + lost :]).steps
    known = [step.step for step in steps if step.step is not None]
    assert known == sorted(set(known))
    assert all(step.span >= 1 for step in steps)


@pytest.mark.parametrize("early", [5, 20, 70, 130, 16_400])
def test_a_step_inside_an_endless_line_survives_the_end_of_a_block(early):
    log = read("x" * (BLOCK - early) + glm(1).rstrip() + "x" * 20_000 + glm(2))
    assert [step[:3] for step in log.steps] == [(1, 812.5, 7.25), (2, 812.5, 7.25)]


def test_an_endless_line_is_not_held():
    reader, junk = LogReader(), b"x" * BLOCK
    tracemalloc.start()
    for _ in range(24):
        reader.feed(junk)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    reader.feed(glm(1).encode())
    assert peak < 8 * BLOCK
    assert numbers(reader.finish()) == [1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("text", [SELF_TIMED[0], TRAINER], ids=["glm", "trainer"])
def test_files_are_read_by_content(tmp_path, encoding, pack, text):
    (tmp_path / "log").write_bytes(pack(text.encode(encoding)))
    assert read_log(tmp_path / "log") == read(text)


def test_a_dash_is_standard_input(monkeypatch):
    piped = io.BufferedReader(io.BytesIO(gzip.compress(ENGINE.encode())))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(piped))
    assert read_log(Path("-")) == read(ENGINE)


def test_a_cut_gzip_is_read_as_far_as_it_goes(tmp_path):
    data = gzip.compress("".join(map(glm, range(1, 500))).encode())
    (tmp_path / "log").write_bytes(data[: len(data) // 2])
    log = read_log(tmp_path / "log")
    assert numbers(log)[:100] == list(range(1, 101))
    assert "ends early" in log.notes[-1]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "No such file"),
        (b"\x1f\x8b" + b"x" * 30, "damaged"),
        (b"PK\x03\x04", "zip archive"),
        (tarred({"a.log": glm(1).encode()}, "gz"), "tar archive"),
        ("\n".encode("utf-16"), "is empty"),
        (bytes(range(256)), "is not text"),
        (gzip.compress(b'{\n  "kind": "report"\n}'), "JSON document"),
    ],
    ids=["absent", "damaged", "zip", "tar", "empty", "binary", "json"],
)
def test_an_unreadable_file_is_bad_input(tmp_path, content, words):
    if content:
        (tmp_path / "log").write_bytes(content)
    with pytest.raises(BadInput, match=words):
        read_log(tmp_path / "log")
