import json
from pathlib import Path

import pytest

from images.trainer.glm import TrainerError
from images.trainer.glm.data import open_corpus
from images.trainer.glm.tokens import END_OF_DOCUMENT

pytestmark = pytest.mark.trainer


def read(path: Path, offset: int, count: int) -> str:
    tokens = open_corpus([path]).read(offset, count)
    return bytes(ord("|") if token == END_OF_DOCUMENT else token for token in tokens).decode()


def pile(path: Path, *texts: str) -> Path:
    path.write_text("".join(json.dumps({"text": text, "meta": {}}) + "\n" for text in texts))
    return path


def test_a_folder_is_read_in_name_order_as_a_ring(tmp_path: Path) -> None:
    (tmp_path / "b").mkdir()
    pile(tmp_path / "b/00.jsonl", "thré", "", "four")
    (tmp_path / "a.txt").write_text("one\ntwo")
    (tmp_path / "empty.txt").touch()
    (tmp_path / ".hidden").write_text("no")
    assert read(tmp_path, 4, 18) == "two|thré|four|one"


def test_an_offset_reaches_every_part_of_a_long_document(tmp_path: Path) -> None:
    path = pile(tmp_path / "pile.jsonl", "first", "".join(letter * 5000 for letter in "abc"))
    assert [read(path, offset, 2) for offset in (0, 100, 7000, 12000)] == ["fi", "aa", "bb", "cc"]


def test_no_offset_lets_json_syntax_through(tmp_path: Path) -> None:
    path = tmp_path / "pile.jsonl"
    path.write_bytes(b'\n{"text": "a\\nb"}\r\n\n{"meta": 1, "text": "c"}')
    for offset in range(path.stat().st_size):
        assert read(path, offset, 6) in "a\nb|c|" * 2


def test_a_corpus_larger_than_memory_is_not_loaded(tmp_path: Path) -> None:
    path = tmp_path / "sparse.txt"
    with path.open("wb") as file:
        file.write(b"x" * 4096)
        file.seek(1 << 38)
        file.write(b"the end")
    assert read(path, 1 << 38, 9) == "the end|x"


def test_the_default_corpus_is_english_text() -> None:
    corpus = open_corpus([])
    assert corpus.size > 100_000
    assert b" the " in bytes(corpus.read(0, 1000))


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("missing.txt", None, "No such file or directory"),
        ("empty.txt", b"", "holds no text"),
        ("blank.jsonl", b'\n{"text": ""}\n', "holds no text"),
        ("00.jsonl.zst", b"x", "is compressed"),
        ("tokens.bin", b"\x01\x00", "is binary"),
        ("cut.jsonl", b'{"text": "a"}\n{"text": "b', "the line at byte 14 is not"),
        ("key.jsonl", b'{"content": "a"}', "the line at byte 0 is not"),
        ("number.jsonl", b'{"text": 1}', "the line at byte 0 is not"),
        ("array.json", b'[{"text": "a"}]', "the line at byte 0 is not"),
    ],
)
def test_bad_data_is_named(tmp_path: Path, name: str, content: bytes | None, problem: str) -> None:
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(TrainerError, match=f"{name}: {problem}"):
        open_corpus([tmp_path / name])
