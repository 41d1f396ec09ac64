"""The inventory of a lab. Nothing in it tells the rest of glmctl that the hosts are not real."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from provision.errors import BadInput, Problem
from provision.lab.home import Home
from provision.lab.hosts import SHARED_FOLDER, LabHost

_MARK = "# Written by `glmctl lab up`, which overwrites it unless you delete this line."


def render_inventory(home: Home, hosts: Sequence[LabHost], base: str, engine_url: str) -> str:
    nodes = "".join(f"  - {{host: {host.address}, slots: 1}}  # {host.name}\n" for host in hosts)
    return f"""\
{_MARK}
# A CPU lab: the hosts are containers on this machine, for practice and not for speed.
version: 1
name: lab
accelerator: cpu
ssh:
  user: root  # or ops, who has sudo; or guest, who has no rights
  key: {_quoted(home.key)}
  known_hosts: {_quoted(home.known_hosts)}
image:
  base: {base}
  trainer: true  # PyTorch, DeepSpeed and the built-in GLM trainer
  builder: {_quoted(engine_url)}  # the hosts have no internet
container: {{shm: 1gb, memlock: 8mb}}  # a lab host may not lift the limit on locked memory
storage: {SHARED_FOLDER}
nodes:
{nodes}"""


def check_writable(out: Path) -> None:
    if out.exists() and not (out.is_file() and os.access(out, os.R_OK) and _is_ours(out)):
        cause = "exists, and the lab did not write it"
    elif not out.parent.is_dir():
        cause = "its folder does not exist"
    elif not os.access(out if out.exists() else out.parent, os.W_OK):
        cause = "cannot be written"
    else:
        return
    raise BadInput(Problem(cause, "Nothing was changed. Choose another file with --out.", str(out)))


def _is_ours(file: Path) -> bool:
    return file.read_bytes().startswith(_MARK.encode())


def _quoted(value: object) -> str:
    return json.dumps(str(value), ensure_ascii=False)
