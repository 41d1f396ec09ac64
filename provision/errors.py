"""Failures that users read: where, why, and what to do about it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    cause: str
    fix: str
    where: str = ""  # a host, a range of hosts, or FILE:LINE

    def __str__(self) -> str:
        place = f"{self.where}: " if self.where else ""
        return f"{place}{self.cause}\n  {self.fix}"


class GlmctlError(Exception):
    """The command ran, and failed."""

    exit_code = 1

    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


class BadInput(GlmctlError):
    """The command was refused, and nothing was changed."""

    exit_code = 2
