"""`hostfile.txt` and `.deepspeed_env`, wherever a job looks for them.

The real files are in /job; the work and home folders hold links. A work folder may be shared
by all hosts, and a link in it still leads each container to its own copy.
"""

import glob
import hashlib
import os
from typing import Dict, List

from .files import STATE, Json, encode, read, read_json, scratch_name, write, write_json

TARGETS = {"hostfile.txt": "/job/hostfile", ".deepspeed_env": "/job/.deepspeed_env"}
LINKS_ON_MOUNTS = STATE + "/links.json"


def is_mounted(folder: str) -> bool:
    return os.stat(folder).st_dev != os.stat("/").st_dev


def _links(place: Json) -> Dict[str, str]:
    home, workdir = os.path.expanduser("~"), place["workdir"]
    folders = [workdir] if not os.path.isdir(home) or is_mounted(home) else [workdir, home]
    links = {
        os.path.join(folder, name): target
        for folder in folders
        if os.access(folder, os.W_OK)
        for name, target in TARGETS.items()
    }
    if place.get("hostfile") and os.path.isdir(workdir):
        links[os.path.normpath(os.path.join(workdir, place["hostfile"]))] = TARGETS["hostfile.txt"]
    return {link: target for link, target in links.items() if link != target}


def _leads_to(link: str, target: str) -> bool:
    return os.path.islink(link) and os.readlink(link) == target


def are_placed(place: Json) -> bool:
    contents = place["launch_files"]
    return all(read(TARGETS[name]) == encode(contents[name]) for name in TARGETS) and all(
        _leads_to(link, target) for link, target in _links(place).items()
    )


def put(place: Json) -> None:
    """Write the `launch_files` of `place`, a host or an order, and link its `workdir` to them."""
    for name, target in TARGETS.items():
        write(target, place["launch_files"][name])
    for link, target in _links(place).items():
        os.makedirs(os.path.dirname(link), exist_ok=True)
        is_users = place.get("original", place["workdir"]) == place["workdir"]  # not the run's copy
        if is_users and is_mounted(os.path.dirname(link)):
            write_json(LINKS_ON_MOUNTS, dict(read_json(LINKS_ON_MOUNTS), **{link: target}))
            _keep_original(link)
        if not _leads_to(link, target):
            scratch = scratch_name(link)
            os.symlink(target, scratch)
            os.replace(scratch, link)


def _keep_original(path: str) -> None:
    # Named by content, so that hosts racing on a shared folder cannot overwrite each other's copy.
    content = None if os.path.islink(path) else read(path)
    if content is not None and not os.path.islink(path):
        write("{}.before-glmctl-{}".format(path, hashlib.sha256(content).hexdigest()[:8]), content)


def _originals(path: str) -> List[str]:
    return sorted(glob.glob(glob.escape(path) + ".before-glmctl-*"), key=os.path.getmtime)


def unlink() -> None:
    """Leave mounted folders as they were found."""
    for link, target in read_json(LINKS_ON_MOUNTS).items():
        try:
            if _leads_to(link, target):
                originals = _originals(link)
                if originals:
                    os.replace(originals[-1], link)
                else:
                    os.unlink(link)
        except FileNotFoundError:
            continue  # another host that shares the folder was first
