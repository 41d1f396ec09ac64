"""A run's own version of the work folder: edited files, among copies of and links to the rest.

Small files beside an edited one are copied, not linked: Python and `realpath` would follow a
link back to the folder with the originals.
"""

import os
import shutil
from typing import Dict, Iterable, Set

from .files import scratch_name, write

LARGEST_COPY_BYTES = 1 << 20


def make(source: str, target: str, edited: Dict[str, str], also_own: Iterable[str]) -> None:
    """`also_own` are further paths whose folders the run will write to."""
    if os.path.isdir(target):
        return
    folders = {""}
    for path in [*edited, *also_own]:
        while path and not os.path.isabs(path):
            path = os.path.dirname(path)
            folders.add(path)
    scratch = scratch_name(target)
    _mirror(source, scratch, "", folders)
    for path, text in edited.items():
        write(os.path.join(scratch, path), text)
        shutil.copymode(os.path.join(source, path), os.path.join(scratch, path))
    os.rename(scratch, target)


def _mirror(source: str, target: str, folder: str, own: Set[str]) -> None:
    os.makedirs(os.path.join(target, folder))
    for name in set(os.listdir(os.path.join(source, folder))) - {"__pycache__"}:
        path = os.path.join(folder, name)
        original, copy = os.path.join(source, path), os.path.join(target, path)
        is_plain = os.path.isfile(original) and not os.path.islink(original)
        if path in own:
            _mirror(source, target, path, own)
        elif is_plain and os.path.getsize(original) <= LARGEST_COPY_BYTES:
            shutil.copy(original, copy)
        else:
            os.symlink(original, copy)
