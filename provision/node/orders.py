"""From a request and the hosts assigned to it, what each host is told to do."""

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
    return {
        "run": run,
        "command": request["command"] if index == 0 or request["run_on"] == "all" else None,
        "workdir": request["workdir"],
        "activate": request["activate"],
        "env": env,
        "forwarded": dict(master["env"], **members[0]["env"]),
        "files": request["files"],
        "launch_files": launch_files(request, members),
        "launcher_pattern": request["patterns"]["launcher"],
    }
