"""What counts as a rank's death. A launcher's exit code 0 proves nothing."""

import re
import signal
from typing import List, Optional

from .files import Json, decode

# Evidence from the host itself is better than what the first host's launcher made of it.
FROM_HOST, FROM_LOG, FROM_LAUNCHER = range(3)


def failure(weight: int, host: str, reason: str, code: Optional[int] = None) -> Json:
    return {"weight": weight, "host": host, "reason": reason, "exit_code": code}


def judge_exit(host: str, command: Json, patterns: Json) -> Optional[Json]:
    code = command["exit"]
    if code == 0:
        return None
    if code is None:
        return failure(FROM_HOST, host, "the run's processes were killed from outside")
    if command["role"] == "job":
        return failure(FROM_LAUNCHER, host, "the command " + _describe(code), code)
    if re.search(patterns["housekeeping"], command["command"]):
        return None
    if re.search(patterns["launcher"], command["command"]):
        return failure(FROM_HOST, host, "a rank died: its launcher " + _describe(code), code)
    line = command["command"]
    shown = line if len(line) <= 60 else line[:57] + "..."
    return failure(FROM_HOST, host, "`{}`, run over SSH, {}".format(shown, _describe(code)), code)


def judge_output(host: str, data: bytes, patterns: Json, members: List[Json]) -> Optional[Json]:
    text = decode(data)
    for pattern in patterns["failures"]:
        found = re.search(pattern, text)
        if found:
            line = text[text.rfind("\n", 0, found.start()) + 1 :]
            prefixes = re.match(r"(?:pdsh@\S+ )?(\S+): ", line)  # pdsh names the container
            speaker = [
                m["host"] for m in members if prefixes and m["container"] == prefixes.group(1)
            ]
            reason = "a rank died: the launcher reported `{}`".format(found.group(0).strip())
            return failure(FROM_LOG, (speaker or [host])[0], reason)
    return None


def has_reached(step: int, data: bytes, patterns: Json) -> bool:
    text = decode(data)
    return any(int(n) >= step for pattern in patterns["steps"] for n in re.findall(pattern, text))


def judge_transport(data: bytes, request: Json, hosts: List[str]) -> Optional[str]:
    """A warning, where hosts that all have RDMA talk over sockets."""
    fallback = request.get("fallback")
    if not fallback or len(hosts) < 2 or not set(hosts) <= set(fallback["hosts"]):
        return None
    return fallback["warning"] if re.search(request["patterns"]["sockets"], decode(data)) else None


def first_cause(failures: List[Json]) -> Json:
    return min(failures, key=lambda item: int(item["weight"]))


def _describe(code: int) -> str:
    names = {128 + number.value: number.name for number in signal.Signals}
    return "exited with code {}".format(code) + (
        " ({})".format(names[code]) if code in names else ""
    )
