"""Answers the operator's questions about runs: a JSON line in, a JSON line out."""

import os
import subprocess
import sys
import time
from typing import Callable, Dict

from . import records
from .environment import environment, shell_argv
from .files import HOST, ROSTER, Json, loads, read_from, read_json, send
from .records import FINAL_STATES, Record

CHUNK_BYTES = 1 << 20
PROBE_SECONDS = 30


def serve() -> None:
    root = read_json(HOST)["records"]
    image = os.environ.get("GLMCTL_IMAGE", "")
    send({"has_records": bool(root), "roster": read_json(ROSTER), "image": image})
    for line in iter(sys.stdin.buffer.readline, b""):
        question = loads(line)
        try:
            send(CALLS[question["call"]](root, question))
        except (OSError, ValueError) as error:
            send({"error": str(error)})


def summary(record: Record) -> Json:
    try:
        request = record.request()
        asked = {
            key: request.get(key) for key in ("job", "user", "operator", "submitted", "command")
        }
        return dict(asked, id=record.id, folder=record.folder, **record.state())
    except (OSError, ValueError) as error:  # one damaged record must not hide the others
        return {"id": record.id, "folder": record.folder, "state": "failed", "reason": str(error)}


def _submit(root: str, question: Json) -> Json:
    return summary(Record(root, records.submit(root, question["request"])))


def _list(root: str, _: Json) -> Json:
    return {"runs": [summary(Record(root, run)) for run in reversed(records.run_ids(root))]}


def _stop(root: str, question: Json) -> Json:
    Record(root, question["run"]).ask_to_stop(question["user"])
    return {}


def _request(root: str, question: Json) -> Json:
    return Record(root, question["run"]).request()


def _probe(_: str, question: Json) -> Json:
    place = question["place"]
    try:
        done = subprocess.run(
            shell_argv(question["line"], place),
            env=environment(read_json(HOST), question["env"]),
            cwd=place["workdir"] if os.path.isdir(place["workdir"]) else "/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=PROBE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return {"code": 124, "output": ""}
    return {"code": done.returncode, "output": done.stdout.decode("utf-8", "backslashreplace")}


def _read(root: str, question: Json) -> Json:
    """Output past `offset`; waits up to `wait` seconds for some, or for the run's end."""
    record = Record(root, question["run"])
    deadline = time.monotonic() + question["wait"]
    while True:
        run = summary(record)  # first: once the state is final, the log is whole
        offset = question["offset"]
        data = b"" if offset is None else read_from(record.log, offset, CHUNK_BYTES)
        if data or run.get("state") in FINAL_STATES or time.monotonic() >= deadline:
            return {"run": run, "data": data.hex()}
        time.sleep(0.05)


CALLS: Dict[str, Callable[[str, Json], Json]] = {
    "submit": _submit,
    "list": _list,
    "stop": _stop,
    "read": _read,
    "request": _request,
    "probe": _probe,
}
