"""Presets and users' jobs, and the files that launch them. Needs no connection."""

from provision.jobs.environment import host_env, launch_files_for
from provision.jobs.job import Job, Launch, list_jobs, resolve_job
from provision.jobs.launch_files import render_env_file, render_hostfile, shared_env

__all__ = [
    "Job",
    "Launch",
    "host_env",
    "launch_files_for",
    "list_jobs",
    "render_env_file",
    "render_hostfile",
    "resolve_job",
    "shared_env",
]
