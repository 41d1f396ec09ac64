"""Reads iteration lines."""

import math
import re

from provision.formats.logs.model import Step, TrainingLog

_LINE = re.compile(rb"iteration +(\d+)/ *(\d+) \|.*?\(ms\): ([\d.]+) \|.*?lm loss:? (\S+) \|")


class LogReader:
    def __init__(self) -> None:
        self._data = bytearray()

    def feed(self, data: bytes) -> None:
        self._data += data

    def finish(self) -> TrainingLog:
        rows = _LINE.findall(self._data)
        span = int(rows[1][0]) - int(rows[0][0]) if len(rows) > 1 else 1
        steps = [
            Step(int(step), float(ms), float(loss) if math.isfinite(float(loss)) else None, span)
            for step, _, ms, loss in rows
        ]
        return TrainingLog(steps, "glm", total_steps=int(rows[-1][1])) if rows else TrainingLog()
