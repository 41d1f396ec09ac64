"""One host's share of an attempt: its order, its output and its commands."""

import os
from typing import Dict, List, Set

from . import processes
from .accounts import acting_as
from .files import STATE, Json, read_json, write_json

SHARES = STATE + "/attempts"
MARK = "GLMCTL_ATTEMPT"
RESTARTED = "its container was restarted"


class Share:
    def __init__(self, key: str) -> None:
        self.key = os.path.basename(key)
        self.folder = os.path.join(SHARES, self.key)
        self.order_path = self.folder + "/order.json"
        self.output = self.folder + "/output.log"
        self.files = self.folder + "/files"
        self.commands_folder = self.folder + "/commands"

    def order(self) -> Json:
        return read_json(self.order_path)

    def ending(self) -> Json:
        return read_json(self.folder + "/ended.json")

    def is_live(self) -> bool:
        return os.path.exists(self.order_path) and not self.ending()

    def commands(self) -> Dict[str, Json]:
        """What the wrapper recorded of each command that it started."""
        if not os.path.isdir(self.commands_folder):
            return {}
        names = [name for name in os.listdir(self.commands_folder) if not name.startswith(".")]
        return {name: read_json(os.path.join(self.commands_folder, name)) for name in names}

    def processes(self) -> Set[int]:
        keepers = [command["pid"] for command in self.commands().values() if is_kept(command)]
        # The mark finds what a killed keeper has let go of.
        with acting_as(self.order().get("account")):  # root may not read their environment
            return processes.family(keepers, "{}={}".format(MARK, self.key))

    def end(self, why: str) -> Set[int]:
        """Admit no more commands, and end those that run. Returns what would not die."""
        try:
            if self.is_live():
                write_json(self.folder + "/ended.json", {"why": why})
        except OSError:
            os.unlink(self.order_path)  # a full disk must not keep the ranks alive
        return processes.end(self.processes)


def is_kept(command: Json) -> bool:
    keeper = processes.look_up(command["pid"])
    return keeper is not None and bool(keeper.started == command["started"])


def shares() -> List[Share]:
    return [Share(key) for key in sorted(os.listdir(SHARES))] if os.path.isdir(SHARES) else []


def live_shares() -> List[Share]:
    return [share for share in shares() if share.is_live()]
