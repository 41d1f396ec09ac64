"""The values of a job's secrets, from the caller's environment."""

import os
from collections.abc import Iterable, Mapping

from provision.errors import BadInput, Problem
from provision.jobs import host_env
from provision.spec import Inventory

# DeepSpeed puts such variables on pdsh's command line, and into its log.
FORWARDED = (
    "NCCL",
    "PYTHON",
    "MV2",
    "UCX",
    "MLFLOW",
    "CNCL",
    "HCCL",
    "ASCEND",
    "PATH",
    "LD_LIBRARY",
)


def secret_values(
    inventory: Inventory, names: Iterable[str], env: Mapping[str, str], run_on: str
) -> dict[str, str]:
    public = {name for node in inventory.nodes for name in host_env(inventory, node)} | set(env)
    values, problems = {}, []
    for name in names:
        values[name] = os.environ.get(name, "")
        if not values[name]:
            problems.append(
                Problem(f"the secret {name} is not set", f"Run `export {name}=...` first.")
            )
        elif name in public:
            cause = f"{name} is a secret, and is also under `env`, which is recorded"
            problems.append(Problem(cause, "Take it out of `env` and --env."))
        elif name.startswith(FORWARDED) and run_on == "first":
            cause = f"DeepSpeed would put the secret {name} on a command line, for its name's sake"
            fix = "Pass it under another name and rename it in your program, or use --run-on all."
            problems.append(Problem(cause, fix))
    if problems:
        raise BadInput(*problems)
    return values
