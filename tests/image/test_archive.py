import io
import json
import random
import tarfile
from pathlib import Path
from typing import Any

import pytest

from provision.errors import BadInput
from provision.image.archive import image_in
from provision.image.identity import fingerprint


@pytest.fixture
def path(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "vendor.tar"


def config(layer: str) -> dict[str, Any]:
    return {
        "architecture": "arm64",
        "created": "2023-01-02T03:04:05.123456789Z",
        "config": {"Env": ["A=1"]},
        "rootfs": {"diff_ids": [layer]},
    }


def save(path: Path, *images: tuple[list[str] | None, object], packing: str = "") -> Path:
    manifest = [{"Config": f"{n}.json", "RepoTags": tags} for n, (tags, _) in enumerate(images)]
    files = {f"./{n}.json": json.dumps(found).encode() for n, (_, found) in enumerate(images)}
    files["manifest.json"] = json.dumps(manifest).encode()
    files["layer.tar"] = random.Random(0).randbytes(100_000)
    with tarfile.open(path, f"w:{packing}") as archive:  # type: ignore[call-overload]
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return path


@pytest.mark.parametrize("packing", ["", "gz", "bz2", "xz"])
def test_the_image_is_the_one_that_an_engine_would_show(path: Path, packing: str) -> None:
    name, image = image_in(save(path, (["a:1", "a:2"], config("x")), packing=packing), None)
    assert (name, image.architecture, image.created.year) == ("a:1", "arm64", 2023)
    assert image.fingerprint == fingerprint(["x"], {"Env": ["A=1"], "Cmd": None})
    assert image.size > 100_000


def test_of_several_images_one_must_be_named(path: Path) -> None:
    save(path, (["a:latest"], config("x")), (["b:1"], config("y")))
    assert image_in(path, "a")[0] == "a:latest"
    for name in (None, "c"):
        with pytest.raises(BadInput, match="holds a:latest, b:1"):
            image_in(path, name)


def test_an_image_saved_by_its_id(path: Path) -> None:
    with pytest.raises(BadInput, match="Save the image by its name"):
        image_in(save(path, (None, config("x"))), None)


def test_an_archive_that_was_replaced_is_read_again(path: Path) -> None:
    assert image_in(save(path, (["a:1"], config("x"))), None) == image_in(path, None)
    assert image_in(save(path, (["b:1"], config("y")), packing="gz"), None)[0] == "b:1"


@pytest.mark.parametrize("packing", ["", "gz", "bz2", "xz"])
def test_a_download_that_was_cut_off(path: Path, packing: str) -> None:
    path.write_bytes(save(path, (["a:1"], config("x")), packing=packing).read_bytes()[:60_000])
    with pytest.raises(BadInput, match="not a whole archive"):
        image_in(path, None)


def test_a_download_that_was_damaged(path: Path) -> None:
    data = bytearray(save(path, (["a:1"], config("x")), packing="xz").read_bytes())
    data[30_000:] = bytes(reversed(data[30_000:]))
    path.write_bytes(data)
    with pytest.raises(BadInput, match="not a whole archive"):
        image_in(path, None)


def test_a_configuration_that_is_not_an_images(path: Path) -> None:
    with pytest.raises(BadInput, match="not a whole archive"):
        image_in(save(path, (["a:1"], {})), None)


def test_no_file(path: Path) -> None:
    with pytest.raises(BadInput, match="cannot be read: No such file"):
        image_in(path, None)
