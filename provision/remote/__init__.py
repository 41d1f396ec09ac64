"""SSH, the Docker API over it, and fan-out: the only code that connects to a host."""

from provision.remote.failures import engine_problem, engine_said, merged, naming, problems_of
from provision.remote.fan_out import WIDTH, Outcome, fan_out
from provision.remote.fleet import Fleet, Trust
from provision.remote.host import Host, docker_command, root_script
from provision.remote.host_keys import UnknownKey
from provision.remote.keyring import Keyring
from provision.remote.process import Process, Result
from provision.remote.sudo import FOR_DOCKER

__all__ = [
    "FOR_DOCKER",
    "WIDTH",
    "Fleet",
    "Host",
    "Keyring",
    "Outcome",
    "Process",
    "Result",
    "Trust",
    "UnknownKey",
    "docker_command",
    "engine_problem",
    "engine_said",
    "fan_out",
    "merged",
    "naming",
    "problems_of",
    "root_script",
]
