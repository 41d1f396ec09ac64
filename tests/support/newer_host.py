"""A lab host with a newer engine and Docker's other image store, for tests of mixed clusters."""

from dataclasses import replace
from pathlib import Path

import docker

from provision.image.build import build_image
from provision.image.lookup import find_image
from provision.image.recipe import Step
from provision.lab.images import BASE_REPOSITORY, bootstrap_base, host_recipe

NEWER_BASE = f"{BASE_REPOSITORY}:trixie"


def containerd_host_image(engine: docker.APIClient, scratch: Path) -> str:
    """It is built on first use."""
    usual = host_recipe(NEWER_BASE)
    store = Step("the containerd image store", Path(__file__).with_name("containerd.sh"))
    recipe = replace(usual, steps=(*usual.steps, store))
    if not find_image(engine, recipe.tag):
        if not find_image(engine, NEWER_BASE):
            bootstrap_base(engine, scratch, NEWER_BASE)
        build_image(engine, recipe, "the lab")
    return recipe.tag
