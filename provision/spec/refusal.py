"""Why a value was refused, raised by code that does not know where the value stands."""

from collections.abc import Collection
from difflib import get_close_matches
from textwrap import shorten


class Refusal(ValueError):
    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.cause = cause
        self.fix = fix


def quoted(value: object) -> str:
    """A value as a message shows it: on one line, short, and with control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def closest(word: str, choices: Collection[str]) -> str | None:
    return next(iter(get_close_matches(word.lower(), choices, n=1, cutoff=0.7)), None)


def suggest(word: str, choices: Collection[str]) -> str:
    if guess := closest(word, choices):
        return f"Did you mean `{guess}`?"
    return f"Use one of: {shorten(', '.join(choices), 160, placeholder=' ...')}."
