"""All that the supervisor needs to carry a run out, and that its record keeps."""

import logging
from importlib.metadata import version
from typing import Any

from provision.cluster import roster
from provision.errors import BadInput, Problem
from provision.jobs import Job, host_env, render_env_file, render_hostfile, shared_env
from provision.runs.desk import Desk
from provision.runs.patterns import PATTERNS
from provision.spec import Inventory, fold_hosts

log = logging.getLogger(__name__)


def make_request(inventory: Inventory, job: Job, desk: Desk) -> dict[str, Any]:
    members = _members(inventory, job, desk)
    image, _, fingerprint = desk.image.partition(" ")
    return {
        "glmctl": version("glmctl"),
        "job": job.name,
        "user": desk.user,
        "operator": desk.operator,
        "command": job.command,
        "run_on": job.run_on,
        "workdir": job.workdir,
        "activate": job.activate,
        "files": dict(job.files),
        "env_file": render_env_file(shared_env([member["env"] for member in members])),
        "members": members,
        "patterns": PATTERNS,
        "image": {"name": image, "fingerprint": fingerprint},
        "inventory": {"file": inventory.path.name, "text": inventory.text},
    }


def _members(inventory: Inventory, job: Job, desk: Desk) -> list[dict[str, Any]]:
    known = {member["host"]: member for member in desk.roster["members"]}
    nodes = [node for node in inventory.nodes if not node.spare]
    if absent := [node.name for node in nodes if node.name not in known]:
        cause = "is in the inventory, but not yet in the cluster"
        raise BadInput(Problem(cause, "Run `glmctl swarm up`.", fold_hosts(absent)))
    if not roster.matches(inventory, desk.roster):
        log.warning("%s has changes that take effect with `glmctl swarm up`", inventory.where())
    members = []
    for node in nodes:
        member = {key: known[node.name][key] for key in ("host", "container", "address", "slots")}
        line = render_hostfile([(member["container"], member["slots"])])
        members.append(
            member | {"hostfile_line": line, "env": host_env(inventory, node) | dict(job.env)}
        )
    return members
