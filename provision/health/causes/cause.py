"""A row of the table of causes."""

from dataclasses import dataclass
from enum import IntEnum


class Weight(IntEnum):
    """The best evidence in a log wins, wherever it stands: hosts' lines arrive in any order."""

    CAUSE = 0
    SUSPECT = 1  # the cause, unless the log proves another
    SYMPTOM = 2  # worth telling, though a run may outlive it
    FALLOUT = 3  # what the other ranks say when one dies
    EXIT = 4  # says only that something failed


@dataclass(frozen=True)
class Cause:
    """A pattern matches within one line, and suits Python 3.6, since the cluster gets it as data.

    It opens with plain words, by which the scan skips healthy text, so any `|` stands in
    brackets. Its one capturing group, if it has one, is the host at fault.
    """

    name: str
    summary: str
    fix: str
    signs: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()  # weigh as a SUSPECT
    weight: Weight = Weight.CAUSE  # of the signs
    repeats: bool = False  # a restart would only fail in the same way
    survivable: bool = False  # its hints are void once training goes on after them
    catchable: bool = False  # so are its signs, but only in a log that shows no other failure
