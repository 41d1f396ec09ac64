"""From what the user asked to launch, to one shell line and its surroundings."""

import difflib
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from provision.errors import BadInput, Problem
from provision.jobs import presets
from provision.spec import Inventory, JobSpec, check_env_name


@dataclass(frozen=True)
class Launch:
    """A job by name with further arguments, or with no name a command."""

    job: str | None = None
    words: Sequence[str] = ()  # literal: no shell reads them
    run_on: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    name: str
    summary: str
    command: str  # a shell line
    run_on: str
    workdir: str
    activate: str | None
    env: Mapping[str, str]
    files: Mapping[str, str] = field(default_factory=dict)  # found under $GLMCTL_FILES


def list_jobs(inventory: Inventory) -> dict[str, Job]:
    """The inventory's jobs, which may take a preset's name, and the presets."""
    smoke = _job(inventory, "smoke", JobSpec(command=presets.SMOKE_COMMAND))
    env = {"OMP_NUM_THREADS": "1"}
    smoke = replace(smoke, summary=presets.SMOKE_SUMMARY, env=env, files=presets.smoke_files())
    own = {name: _job(inventory, name, spec) for name, spec in inventory.jobs.items()}
    return {"smoke": smoke} | own


def resolve_job(inventory: Inventory, launch: Launch) -> Job:
    _check(launch)
    if launch.job is None:
        line = shlex.join(launch.words)
        name = launch.words[0].rpartition("/")[2]
        job = replace(_job(inventory, name, JobSpec(command="true")), command=line, summary=line)
    else:
        job = _named(inventory, launch.job)
        if launch.words:
            job = replace(job, command=f"{job.command.rstrip()} {shlex.join(launch.words)}")
    return replace(job, run_on=launch.run_on or job.run_on, env={**job.env, **launch.env})


def _job(inventory: Inventory, name: str, spec: JobSpec) -> Job:
    return Job(
        name=name,
        summary=spec.command.strip(),
        command=spec.command,
        run_on=spec.run_on,
        workdir=spec.workdir or inventory.container.workdir,
        activate=spec.activate or inventory.container.activate,
        env=spec.env,
    )


def _named(inventory: Inventory, name: str) -> Job:
    jobs = list_jobs(inventory)
    if name not in jobs:
        near = difflib.get_close_matches(name, jobs, 1)
        fix = f"Did you mean `{near[0]}`?" if near else "A command goes after `--`."
        raise BadInput(Problem(f"there is no job `{name}`", f"{fix} `glmctl jobs` lists them."))
    return jobs[name]


def _check(launch: Launch) -> None:
    if launch.job is None and not launch.words:
        fix = "Name a job, as in `glmctl launch smoke`, or give a command after `--`."
        raise BadInput(Problem("there is nothing to launch", fix))
    if launch.run_on not in (None, "first", "all"):
        raise BadInput(
            Problem(f"cannot run on `{launch.run_on}`", "Write first or all.", "--run-on")
        )
    for name in launch.env:
        try:
            check_env_name(name)
        except ValueError as error:
            raise BadInput(Problem(str(error), "Choose another name.", "--env")) from error
