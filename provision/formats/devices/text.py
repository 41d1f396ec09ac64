"""What the readers share: taking cells and numbers strictly."""

import re

_NUMBER = r"(?<![^\s/|,:])(-?[0-9]{1,9}(?:\.[0-9]{1,9})?)"


def cells_of(line: str) -> list[str]:
    """The closed cells of a table's row: one that is cut off may have lost digits."""
    return [cell.strip() for cell in line.split("|")[1:-1]]


def found(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text)
    return match[1] if match else None


def number(pattern: str, text: str) -> float | None:
    """The number at the pattern's `#`. It is never the tail of a longer word."""
    digits = found(pattern.replace("#", _NUMBER), text)
    return None if digits is None else float(digits)


def whole(pattern: str, text: str) -> int | None:
    value = number(pattern, text)
    return None if value is None else int(value)
