"""From a request and the hosts assigned to it, what each host is told to do."""

import os
from typing import Dict, List

from .files import Json


def launch_files(request: Json, members: List[Json]) -> Dict[str, str]:
    hostfile = "".join(member["hostfile_line"] for member in members)
    return {"hostfile.txt": hostfile, ".deepspeed_env": request["env_file"]}


def order_for(run: str, request: Json, attempt: Json, members: List[Json], index: int) -> Json:
    member, master = members[index], attempt["master"]
    env = dict(
        member["env"],
        NNODES=str(len(members)),
        NODE_RANK=str(index),
        NPROC_PER_NODE=str(member["slots"]),
        MASTER_ADDR=master["address"],
        MASTER_PORT=str(master["port"]),
        GLMCTL_RUN=run,
        GLMCTL_SAVE_DIR=attempt["save_dir"],
    )
    edited = request.get("edited")
    own_copy = os.path.join(os.path.dirname(attempt["save_dir"]), "work")
    # In shared storage the first host makes it for all.
    makes_copy = edited and (index == 0 or not attempt["is_shared"])
    hostfile = launch_files(request, members)["hostfile.txt"]
    return {
        "run": run,
        "command": request["command"] if index == 0 or request["run_on"] == "all" else None,
        "workdir": own_copy if edited else request["workdir"],
        "original": request["workdir"],
        "edited": edited if makes_copy else None,
        "hostfile": request.get("hostfile"),
        "needs": request.get("needs", {}),
        "activate": request["activate"],
        "env": env,
        "forwarded": dict(master["env"], **members[0]["env"]),
        "files": dict(request["files"], **{"hostfile.txt": hostfile}),
        "launch_files": launch_files(request, members),
        "launcher_pattern": request["patterns"]["launcher"],
    }
