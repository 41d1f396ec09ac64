"""Where the inventory's image comes from, and its way to a host: over SSH, with no registry."""

import os
import tempfile
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Literal

import docker
from docker.auth import INDEX_NAME, resolve_repository_name

from provision.errors import BadInput, GlmctlError, Problem
from provision.image.archive import cache_folder, image_in
from provision.image.build import build_image
from provision.image.engine import local_engine
from provision.image.identity import Image, look_for
from provision.image.recipe import recipe_for
from provision.remote import Fleet, Host, docker_command, engine_said
from provision.spec import Inventory

HERE = "this machine"
CHUNK_BYTES = 1 << 20
# `docker save` and `docker load` say nothing while they work through a large image.
SILENCE_SECONDS = 3600


@dataclass(frozen=True)
class Origin:
    way: Literal["copy", "build", "pull"]
    place: str  # a host, or HERE
    image: Image | None = None  # unknown until it is built or pulled


class Supply:
    def __init__(self, inventory: Inventory, fleet: Fleet) -> None:
        self._inventory, self._spec, self._fleet = inventory, inventory.image, fleet
        self._recipe = self._archived = None
        if self._spec.archive:
            self.name, self._archived = image_in(self._spec.archive, self._spec.name)
        elif self._spec.name:
            self.name = self._spec.name
        else:
            self._recipe = recipe_for(self._spec, inventory.container.workdir)
            self.name = self._recipe.tag
        builder = self._spec.builder or ""
        self._local = local_engine(builder if builder.startswith("unix://") else None)
        self._spool: IO[bytes] | None = None
        self._spooling = threading.Lock()

    def builder(self) -> str:
        """The place that builds. The default needs a look at the first host."""
        chosen = self._spec.builder
        if chosen and chosen != "local" and not chosen.startswith("unix://"):
            return chosen
        if chosen and not self._local:
            cause = f"no Docker engine answers at `{chosen}`"
            fix = "Start it, or name one of the hosts as `image.builder`."
            raise BadInput(Problem(cause, fix, self._inventory.where("image", "builder")))
        first = self._inventory.nodes[0].name
        if chosen or (
            self._local and _architecture(self._local) == _architecture(self._engine(first))
        ):
            return HERE
        return first

    def origin(
        self, held: Mapping[str, Image | None], architecture: str, prefer_local: bool
    ) -> Origin:
        """Of copies that share a name, the newest wins, so colleagues do not undo each other."""
        if self._archived:
            return Origin("copy", HERE, self._archived)
        if "@" in self.name and not all(held.values()):
            cause = f"{self.name} is named by a digest, which an image loses on its way to a host"
            fix = "Pull it on every host, name it by a tag, or make it `image.base`."
            raise BadInput(Problem(cause, fix, self._inventory.where("image")))
        copies = [Origin("copy", host, image) for host, image in held.items() if image]
        local = self._local and look_for(self._local, self.name)
        if local and local.architecture == architecture:
            copies = [Origin("copy", HERE, local), *([] if prefer_local else copies)]
        if copies:
            return max(copies, key=lambda copy: copy.image.created if copy.image else 0)
        if self._recipe:
            return Origin("build", self.builder())
        if resolve_repository_name(self.name)[0] == INDEX_NAME and not self.name.startswith(
            INDEX_NAME
        ):
            cause = f"the image {self.name} is on none of the hosts, nor on this machine"
            fix = "Pull or load it on one of them, name its registry, or set `image.archive`."
            raise BadInput(Problem(cause, fix, self._inventory.where("image")))
        return Origin("pull", self.builder())

    def make(self, origin: Origin) -> None:
        engine = self._engine(origin.place)
        if self._recipe:
            build_image(engine, self._recipe, origin.place)
            return
        for event in engine.pull(self.name, stream=True, decode=True):
            if "error" in event:
                raise GlmctlError(engine_said(event["error"], origin.place))

    def send(self, origin: Origin, host: Host) -> None:
        with self._spooling:
            self._spool = self._spool or self._open(origin)
        result = host.run(docker_command(["load", "-q"]), _chunks(self._spool), SILENCE_SECONDS)
        if result.code:
            raise GlmctlError(engine_said(result.complaint))

    def _engine(self, place: str) -> docker.APIClient:
        if place == HERE and self._local:
            return self._local
        node = next(node for node in self._inventory.nodes if node.name == place)
        return self._fleet.connect([node]).or_raise(BadInput)[place].engine

    def _open(self, origin: Origin) -> IO[bytes]:
        """The image as a file, saved once however many hosts need it."""
        if self._spec.archive:
            return self._spec.archive.open("rb")
        engine = self._engine(origin.place)
        # With no tag, Docker would save every tag of the repository.
        name = self.name if ":" in self.name.rpartition("/")[2] else f"{self.name}:latest"
        usual, engine.timeout = engine.timeout, SILENCE_SECONDS
        try:
            chunks = engine.get_image(name, CHUNK_BYTES)
        finally:
            engine.timeout = usual
        return _spooled(chunks)


def _spooled(chunks: Iterator[bytes]) -> IO[bytes]:
    folder = cache_folder()  # not /tmp, which is often in memory
    try:
        folder.mkdir(parents=True, exist_ok=True)
        spool = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - lives as long as the supply
        spool.writelines(chunks)
        spool.flush()
    except OSError as error:
        if error.errno is None:
            raise  # the engine's side failed, not the disk
        cause = f"the image cannot be staged in {folder}: {error.strerror}"
        raise GlmctlError(Problem(cause, "Make room, or set XDG_CACHE_HOME.", HERE)) from error
    return spool


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    offset = 0
    while chunk := os.pread(file.fileno(), CHUNK_BYTES, offset):
        offset += len(chunk)
        yield chunk


def _architecture(engine: docker.APIClient) -> str:
    return str(engine.version()["Arch"])
