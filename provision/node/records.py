"""The record of a run. Each file has one writer, and is replaced atomically.

runs/ID/request.json            `launch`, once
        stop.json               `stop`, once
        state.json              the supervisor
        attempt-N/attempt.json  the supervisor, beside output.log and the launch files
"""

import errno
import os
import re
import time
from contextlib import suppress
from typing import List

from .files import Json, read_json, scratch_name, write_json

VERSION = 1
FINAL_STATES = ("succeeded", "failed", "stopped")


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


class Record:
    def __init__(self, root: str, run: str) -> None:
        self.id = run
        self.folder = os.path.join(root, "runs", run)
        self.attempt_folder = os.path.join(self.folder, "attempt-1")
        self.log = os.path.join(self.attempt_folder, "output.log")

    def _read(self, name: str) -> Json:
        path = os.path.join(self.folder, name)
        with suppress(FileNotFoundError):
            os.listdir(os.path.dirname(path))  # else NFS remembers a missing file for a minute
        try:
            document = read_json(path)
        except ValueError as error:
            raise ValueError("{} is damaged: {}".format(path, error)) from None
        if document and document.get("version") != VERSION:
            raise ValueError("{} is of version {}".format(path, document.get("version")))
        return document

    def _write(self, name: str, document: Json) -> None:
        write_json(os.path.join(self.folder, name), dict(document, version=VERSION))

    def request(self) -> Json:
        request = self._read("request.json")
        if not request:
            raise ValueError("{}/request.json is missing".format(self.folder))
        return request

    def state(self) -> Json:
        """Empty until a supervisor has seen the request."""
        return self._read("state.json")

    def update(self, **changes: object) -> None:
        state = self.state()
        if dict(state, **changes) != state:
            self._write("state.json", dict(state, **changes))

    def attempt(self) -> Json:
        return self._read("attempt-1/attempt.json")

    def save_attempt(self, attempt: Json) -> None:
        self._write("attempt-1/attempt.json", attempt)

    def stop_request(self) -> Json:
        return self._read("stop.json")

    def ask_to_stop(self, user: str) -> None:
        if not self.stop_request():
            self._write("stop.json", {"user": user, "time": now()})


def run_ids(root: str) -> List[str]:
    """Oldest first."""
    folder = os.path.join(root, "runs")
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return sorted((name for name in names if re.fullmatch(r"run-\d+", name)), key=_number)


def _number(run: str) -> int:
    return int(run.partition("-")[2])


def submit(root: str, request: Json) -> str:
    """Renaming a whole folder claims the next number and publishes the request in one step."""
    scratch = scratch_name(os.path.join(root, "runs", "new"))
    stamped = dict(request, version=VERSION, submitted=now())
    write_json(os.path.join(scratch, "request.json"), stamped)
    number = max(map(_number, run_ids(root)), default=0)
    while True:
        number += 1
        record = Record(root, "run-{:04d}".format(number))
        try:
            os.rename(scratch, record.folder)
        except OSError as error:
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
                raise
        else:
            return record.id
