"""All that the supervisor needs to carry a run out, and that its record keeps."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from typing import Any

from provision.errors import BadInput, Problem
from provision.jobs import (
    Job,
    Launch,
    host_env,
    is_preset,
    recovery_of,
    render_env_file,
    render_hostfile,
    resolve_job,
    shared_env,
)
from provision.runs.code import Snapshot, send_snapshot, take_snapshot
from provision.runs.desk import Desk
from provision.runs.network import run_network
from provision.runs.patterns import PATTERNS
from provision.runs.run import Run
from provision.runs.secrets import secret_values
from provision.runs.survey import Survey
from provision.runs.telemetry import telemetry_request
from provision.spec import CodeSpec, Inventory, tidy_env_file

Request = dict[str, Any]


@dataclass(frozen=True)
class Luggage:
    """What a run brings from this machine. It is gathered before any connection is made."""

    code: Snapshot | None
    secrets: Mapping[str, str] = field(repr=False)


def gather_luggage(inventory: Inventory, what: Launch) -> Luggage:
    own = inventory.jobs.get(what.job or "")
    names = [*(own.secrets if own else ()), *what.secrets]
    env = {**(own.env if own else {}), **what.env}
    secrets = secret_values(inventory, names, env, what.run_on or (own.run_on if own else "first"))
    code, where = own.code if own else None, inventory.where("jobs", what.job or "", "code")
    if what.code:
        code, where = (
            (code or CodeSpec.model_construct()).model_copy(update={"path": what.code}),
            "--code",
        )
    return Luggage(take_snapshot(code, where) if code else None, secrets)


def make_request(
    inventory: Inventory,
    what: Launch,
    luggage: Luggage,
    desk: Desk,
    found: Survey,
    repeats: Sequence[Mapping[str, str]],
) -> Request:
    """`repeats` are the causes of failure that a restart would only meet again."""
    recovery = recovery_of(inventory, what, is_preset(inventory, what))
    code = luggage.code
    job = resolve_job(inventory, what, replace(found.site, code=code))
    members = _members(inventory, job, desk, found)
    network = run_network(inventory, what, job, desk, found.candidates, len(found.site.slots) > 1)
    image, _, fingerprint = desk.image.partition(" ")
    request = {
        "glmctl": version("glmctl"),
        "token": os.urandom(4).hex(),
        "job": job.name,
        "user": desk.user,
        "operator": desk.operator,
        "account": desk.account,
        "desk": desk.member(desk.host.name),
        "nodes": len(found.site.slots),
        "priority": what.priority,
        "command": job.command,
        "run_on": job.run_on,
        "workdir": job.workdir,
        "own_workdir": bool(code or job.edited) or found.is_closed_to_user(job.workdir),
        "activate": job.activate,
        "code": code.describe() if code else None,
        "outputs": list(job.outputs),
        "secrets": list(luggage.secrets),
        "files": dict(job.files),
        "hostfile": job.hostfile,
        "edits": [asdict(edit) for edit in job.edits],
        "edited": dict(job.edited),
        "needs": dict(job.needs),
        "writable": found.writable,
        "stop_at_step": job.stop_at_step,
        "recovery": asdict(recovery) | {"repeats": list(repeats)},
        "telemetry": telemetry_request(inventory),
        # Over the spares too, so that the file holds on whichever hosts an attempt gets.
        "env_file": _own_env_lines(code)
        + render_env_file(shared_env([member["env"] for member in members])),
        # Discovered values stay out of that file, which would override a script's own exports.
        "members": [m | {"env": {**network.env[m["host"]], **m["env"]}} for m in members],
        "network": asdict(network.shown),
        "fallback": network.fallback,
        "patterns": PATTERNS,
        "trainer": job.trainer,
        "workload": asdict(job.workload) if job.workload else None,
        "hardware": found.hardware(inventory, job),
        "software": found.software,
        "image": {"name": image, "fingerprint": fingerprint},
        "inventory": {"file": inventory.path.name, "text": inventory.text},
    }
    _check_discreet(request, luggage)
    return request


def submit(request: Request, luggage: Luggage, desk: Desk) -> Run:
    """The request goes last: until then nothing refers to what was sent."""
    if luggage.code:
        send_snapshot(luggage.code, desk)
    return Run.from_record(desk.ask("submit", request=request, secrets=luggage.secrets))


def _check_discreet(request: Request, luggage: Luggage) -> None:
    """A secret's value must be in nothing else that the cluster stores."""
    code = luggage.code
    envs = (value for member in request["members"] for value in member["env"].values())
    places = {
        "the command": request["command"],
        "the inventory": request["inventory"]["text"],
        "`env`": "\0".join(envs),
        **request["edited"],
    }
    for name, value in luggage.secrets.items():
        if len(value) < 8:  # it could be there by chance
            continue
        found = [place for place, text in places.items() if value in text]
        if code:
            found += (
                path for path, key, _ in code.entries if os.fsencode(value) in code.contents[key]
            )
        if found:
            cause = f"the value of {name} is in {found[0]}, which would be stored on the cluster"
            fix = f"Let the job read {name} from its environment; list a file in `code.exclude`."
            raise BadInput(Problem(cause, fix))


def _own_env_lines(code: Snapshot | None) -> str:
    """glmctl's .deepspeed_env takes the place of the code's own, so it begins with its lines."""
    return tidy_env_file((code and code.read(".deepspeed_env")) or b"", ".deepspeed_env")


def _members(inventory: Inventory, job: Job, desk: Desk, found: Survey) -> list[dict[str, Any]]:
    members = []
    for node in (node for node in inventory.nodes if node.name in found.candidates):
        member = desk.member(node.name)
        if node.spare:
            member["spare"] = True
        member["hostfile_line"] = render_hostfile([(member["container"], member["slots"])])
        members.append(member | {"env": host_env(inventory, node) | dict(job.env)})
    return members
