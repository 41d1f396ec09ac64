"""All that the supervisor needs to carry a run out, and that its record keeps."""

from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from provision.jobs import (
    Job,
    Launch,
    host_env,
    render_env_file,
    render_hostfile,
    resolve_job,
    shared_env,
)
from provision.runs.desk import Desk
from provision.runs.patterns import PATTERNS
from provision.runs.survey import Survey
from provision.spec import Inventory


def make_request(inventory: Inventory, what: Launch, desk: Desk, found: Survey) -> dict[str, Any]:
    job = resolve_job(inventory, what, found.site)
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
        "hostfile": job.hostfile,
        "edits": [asdict(edit) for edit in job.edits],
        "edited": dict(job.edited),
        "needs": dict(job.needs),
        "stop_at_step": job.stop_at_step,
        "env_file": render_env_file(shared_env([member["env"] for member in members])),
        "members": members,
        "patterns": PATTERNS,
        "trainer": job.trainer,
        "workload": asdict(job.workload) if job.workload else None,
        "hardware": found.hardware(inventory, job),
        "software": found.software,
        "image": {"name": image, "fingerprint": fingerprint},
        "inventory": {"file": inventory.path.name, "text": inventory.text},
    }


def _members(inventory: Inventory, job: Job, desk: Desk) -> list[dict[str, Any]]:
    known = {member["host"]: member for member in desk.roster["members"]}
    members = []
    for node in (node for node in inventory.nodes if not node.spare):
        member = {key: known[node.name][key] for key in ("host", "container", "address", "slots")}
        member["hostfile_line"] = render_hostfile([(member["container"], member["slots"])])
        members.append(member | {"env": host_env(inventory, node) | dict(job.env)})
    return members
