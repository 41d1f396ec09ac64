"""A report without host names, user names and paths."""

import re
from dataclasses import replace
from typing import Any, TypeVar

from provision.report.facts import Origin
from provision.report.model import Report

_PATH = r"(?<![\w/])(?:~\w*|\.{1,2})?/[^\s,;]+"
_ADDRESS = r"\b\d{1,3}(?:\.\d{1,3}){3}\b"

T = TypeVar("T")


def redacted(report: Report) -> Report:
    """Drops the fields that may hold anything, and scrubs the text that is left."""
    origin = report.origin
    short = (host.partition(".")[0] for host in origin.hosts if not host[:1].isdigit())
    names = sorted(filter(None, {origin.user, *origin.hosts, *short}), key=len, reverse=True)
    known = [rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])" for name in names]
    private = re.compile("|".join([_PATH, *known]))

    def scrub(text: str) -> str:
        return private.sub("[redacted]", text)

    def scrubbed(record: T, *keys: str) -> T:
        changed: Any = {key: scrub(text) for key in keys if (text := getattr(record, key))}
        return type(record)(**vars(record) | changed)

    # Only in prose: a version may look like an address.
    notes = [re.sub(_ADDRESS, "[redacted]", scrub(note)) for note in report.log.notes]
    return replace(
        report,
        origin=Origin(
            name=origin.run or "training log",
            run=origin.run,
            state=origin.state,
            started=origin.started,
            fingerprint=origin.fingerprint,
            edits=("[redacted]",) * len(origin.edits),
        ),
        log=replace(report.log, notes=notes),
        hardware=scrubbed(report.hardware, "network", "driver"),
        settings=scrubbed(report.settings, "job"),
        software={name: scrub(version) for name, version in report.software.items()},
    )
