"""Sixteen real lab hosts: up, an all-reduce across all, down."""

from contextlib import closing

from benchmarks.harness import Row, lab_cluster, seconds
from provision.image.recipe import recipe_for
from provision.lab.engine import connect
from provision.spec import ImageSpec
from tests.support.lab import start_training_image

HOSTS = 16


def share_torch(lab):
    """Once in `storage`: loading it into sixteen engines would take two cores ten minutes."""
    image = recipe_for(ImageSpec(**start_training_image(lab).result()), "/workspace").tag
    with closing(connect(lab.engine_url)) as client:
        client.containers.run(
            image,
            ["sh", "-c", "cp -a /opt/glm-venv/lib/python3*/site-packages /shared/packages"],
            volumes_from=[lab.hosts[0].container.id],
            network_mode="none",
            remove=True,
        )


def measure():
    with lab_cluster(HOSTS) as glmctl:
        share_torch(glmctl.lab)
        glmctl.describe(HOSTS, env={"PYTHONPATH": "/shared/packages", "OMP_NUM_THREADS": "1"})
        sync, up = seconds(glmctl, "image", "sync"), seconds(glmctl.up)
        reduced = glmctl.json("nettest", "--timeout", "300")["all_reduce"]
        down = seconds(glmctl, "swarm", "down")
    ranks = reduced["ranks"] if reduced["state"] == "passed" else 0
    detail = f"image {sync:.0f} s, up {up:.0f} s, down {down:.0f} s"
    yield Row(
        "real lab hosts: up, a verified all-reduce, down", ranks, HOSTS, ranks == HOSTS, detail
    )
