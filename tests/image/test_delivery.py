"""Staging, and the choice between a registry and the chain. Hosts and engines are stand-ins."""

import gzip
import random
import tarfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest

from provision.errors import GlmctlError
from provision.image import receiver
from provision.image.archive import image_in
from provision.image.delivery import Delivery
from provision.image.engine import HERE
from provision.image.packing import packed
from provision.image.staging import spool_file, stage
from provision.image.supply import Origin, Supply
from provision.remote import Result
from provision.spec import ImageSpec
from tests.support.images import saved_image, tarred

DIGEST = "sha256:" + "a" * 64


@pytest.fixture
def archive(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return saved_image(tmp_path / "a.tgz", "a:1", [bytes(1_000_000), b"new"], "gz")


def test_a_layer_that_every_host_has_is_not_kept(archive):
    with tarfile.open(archive) as tar, spool_file() as file:
        staged = stage(tar, file, image_in(archive, None)[1], 1, lambda _: None)
        assert b"".join(staged.read(staged.layers[1], 1000)) == tarred({"file1": b"new"})
        assert file.tell() < 20_000


def test_only_what_shrinks_is_packed():
    text, noise = b"text" * 10_000, random.Random(0).randbytes(40_000)
    (kind, content), other = packed([text, noise])
    assert (kind, gzip.decompress(content), other) == ("gzip", text, ("plain", noise))


def supply_of(name, monkeypatch):
    monkeypatch.setattr("provision.image.supply.local_engine", lambda _: None)
    return Supply(SimpleNamespace(image=ImageSpec(name=name)), None)


@pytest.mark.parametrize(
    ("name", "known_as", "is_pulled"),
    [
        ("hub.example/a:1", "hub.example/a", True),
        ("docker.io/library/a:1", "a", True),
        ("hub.example/a:1", "other.example/a", False),
        ("a:1", "a", False),
    ],
)
def test_a_registry_is_asked_only_for_its_own(name, known_as, is_pulled, monkeypatch):
    image = SimpleNamespace(repo_digests=(f"{known_as}@{DIGEST}",))
    wanted = f"{known_as}@{DIGEST}" if is_pulled else None
    assert supply_of(name, monkeypatch).in_registry(image) == wanted


def deliver(name, archive, monkeypatch, offline):
    """To 200 hosts, 8 of which are awaited at a time. Returns those left to the chain."""
    image = replace(image_in(archive, None)[1], repo_digests=(f"hub.example/a@{DIGEST}",))
    chained = []

    def host(name):
        def run(script, timeout):
            assert script.endswith(f"docker pull -q hub.example/a@{DIGEST}")
            return Result(int(name in offline), b"", "no route to host")

        return SimpleNamespace(name=name, run=run)

    def send(self, fleet, _):
        chained.extend(self._waiting(fleet))
        self._note_served(chained)

    monkeypatch.setattr(receiver, "adopt", lambda *_: None)
    monkeypatch.setattr(Delivery, "_send", send)
    fleet = {f"gpu{n}": host(f"gpu{n}") for n in range(200)}
    origin = Origin("copy", HERE, image)
    delivery = Delivery(supply_of(name, monkeypatch), origin, dict.fromkeys(fleet, ""))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: delivery.await_(name, fleet), fleet))
    return chained


def test_hosts_that_cannot_pull_are_left_to_the_chain(archive, monkeypatch, caplog):
    offline = ["gpu3", "gpu199"]
    assert deliver("hub.example/a:1", archive, monkeypatch, offline) == offline
    assert "gpu[3,199]: cannot pull the image. Docker says: no route to host" in caplog.text


def test_a_digest_cannot_travel_along_the_chain(archive, monkeypatch):
    with pytest.raises(GlmctlError, match=r"gpu3: .* is named by a digest"):
        deliver(f"hub.example/a@{DIGEST}", archive, monkeypatch, ["gpu3"])
