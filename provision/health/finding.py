"""What `explain` says of a log or of a tool's output."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    cause: str  # a fixed name for scripts, such as `shm_too_small`
    host: str | None
    evidence: str
    fix: str
    summary: str = ""  # the cause in words
