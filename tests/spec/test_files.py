"""Finding the file, and reading it however it was saved."""

from pathlib import Path

import pytest

from provision.errors import BadInput
from provision.spec import find_inventory, load_inventory
from tests.spec.reading import read

CLEAN = """\
accelerator: nvidia  # 加速卡
env:
  DATA: /data/语料
nodes:
  - host: gpu[01-02]
    slots: 8
jobs:
  train:
    command: |
      bash a.sh
"""
SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": CLEAN.encode("utf-16-be"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "gbk comment": CLEAN.encode().replace("加速卡".encode(), "加速卡".encode("gbk")),
    "tabs after keys": CLEAN.replace(": ", ":\t").replace("  #", "\t#").encode(),
    "trailing tabs": CLEAN.replace(":\n", ":\t\n").replace("8\n", "8\t\n\t\n").encode(),
    "non-breaking spaces": CLEAN.replace(" ", "\u00a0").replace("h\u00a0a", "h a").encode(),
    "document markers": f"---\n{CLEAN}---\n".encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_read_like_the_clean_file(form: str, tmp_path: Path) -> None:
    path = tmp_path / "glmctl.yaml"
    path.write_bytes(SAVED[form])
    inventory = load_inventory(path)
    assert inventory.accelerator == "nvidia"
    assert inventory.env == {"DATA": "/data/语料"}
    assert [(node.name, node.slots) for node in inventory.nodes] == [("gpu01", 8), ("gpu02", 8)]
    assert inventory.jobs["train"].command == "bash a.sh\n"


def test_tabs_and_odd_spaces_inside_values_are_kept() -> None:
    inventory = read("env:\n  A: 'x\ty'\n  B: x\u00a0y\n  C: |\n    a:\tb\n    \tc")
    assert inventory.env == {"A": "x\ty", "B": "x\u00a0y", "C": "a:\tb\n\tc\n"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(CLEAN.encode("gbk"), "glmctl.yaml:3: this line is not valid UTF-8", id="gbk"),
        pytest.param(b"".join(b"k%d: 1\n" % n for n in range(99)), "more mistakes", id="many"),
        pytest.param(b"#" * (2**20 + 1), "over 1 MiB", id="large"),
        pytest.param(b"\x1f\x8b\x08\x00\x00", "control character", id="gzip"),
    ],
)
def test_unreadable_content(content: bytes, message: str, tmp_path: Path) -> None:
    path = tmp_path / "glmctl.yaml"
    path.write_bytes(content)
    with pytest.raises(BadInput, match=message):
        load_inventory(path)


@pytest.mark.parametrize(("name", "cause"), [("absent.yaml", "No such file"), (".", "directory")])
def test_unreadable_path(name: str, cause: str, tmp_path: Path) -> None:
    with pytest.raises(BadInput, match=cause):
        load_inventory(tmp_path / name)


def test_the_flag_beats_the_variable_which_beats_the_default(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    monkeypatch.setenv("GLMCTL_INVENTORY", "from-env.yaml")
    assert find_inventory(Path("flag.yaml")) == Path("flag.yaml")
    assert find_inventory(None) == Path("from-env.yaml")
    monkeypatch.delenv("GLMCTL_INVENTORY")
    assert find_inventory(None) == Path("glmctl.yaml")
