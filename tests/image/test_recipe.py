"""The tag follows the image's contents, and nothing else."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

import pytest

from provision.errors import BadInput
from provision.image.recipe import recipe_for
from provision.spec import ImageSpec


@pytest.fixture
def source(tmp_path: Path) -> Path:
    folder = tmp_path / "code"
    (folder / "data").mkdir(parents=True)
    (folder / "train.py").write_text("print(1)")
    (folder / ".dockerignore").write_text("# big\ndata\n!data/vocab.txt\n*.log\n")
    (folder / "data" / "vocab.txt").write_text("a")
    return folder


def tag(source: Path, workdir: str = "/workspace") -> str:
    return recipe_for(ImageSpec(base="vendor:1", source=source), workdir).tag


def write(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("new")


def test_a_colleague_gets_the_same_tag(
    source: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    mine = tag(source)
    theirs = shutil.copytree(source, tmp_path / "elsewhere")
    os.utime(theirs / "train.py", (1, 1))
    (theirs / "train.py").chmod(0o664)
    for name in (".git/HEAD", "__pycache__/train.pyc", ".DS_Store", "data/corpus.bin", "run.log"):
        write(theirs / name)
    monkeypatch.setenv("PIP_INDEX_URL", "https://mirror.example/simple")
    assert tag(theirs) == mine


@pytest.mark.parametrize(
    "edit",
    [
        lambda folder: write(folder / "train.py"),
        lambda folder: write(folder / "new.py"),
        lambda folder: write(folder / "data" / "vocab.txt"),
        lambda folder: (folder / "train.py").rename(folder / "main.py"),
        lambda folder: (folder / "train.py").chmod(0o755),
        lambda folder: (folder / "link").symlink_to("nowhere"),
    ],
    ids=["content", "added", "re-included", "renamed", "executable", "link"],
)
def test_an_edit_changes_the_tag(source: Path, edit: Callable[[Path], object]) -> None:
    before = tag(source)
    edit(source)
    assert tag(source) != before


def test_base_trainer_and_workdir_change_the_tag(source: Path) -> None:
    specs = [ImageSpec(base="a"), ImageSpec(base="b"), ImageSpec(base="a", trainer=True)]
    tags = {recipe_for(spec, "/workspace").tag for spec in specs}
    assert len(tags | {tag(source), tag(source, "/glm")}) == 5


def test_the_default_image_is_debian_with_the_trainer() -> None:
    recipe = recipe_for(ImageSpec(), "/workspace")
    assert recipe.base == "debian:bookworm-slim"
    assert [tree.target for tree in recipe.trees] == ["/opt/glm-trainer"]
    assert "pretrain_glm.py" in recipe.trees[0].names


def test_a_pipe_in_the_source_is_not_read(source: Path) -> None:
    before = tag(source)
    os.mkfifo(source / "pipe")
    assert tag(source) == before


def test_a_missing_source_is_bad_input(tmp_path: Path) -> None:
    with pytest.raises(BadInput, match="gone: no such folder"):
        tag(tmp_path / "gone")
