"""What the readers share: undoing terminals and launchers, and taking numbers strictly."""

import re

_CUT = "…"  # ends a last line that may have lost digits, so that no pattern takes them as whole
_ENDINGS = ("\n", "\r", "|", "%", " W", "MiB", "]")
_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# pdsh's "host: ", Fabric's "[host] out: ", srun's "0: ", torchrun's "[rank0]:", Compose's "name | "
_PREFIX = re.compile(r"(?:\[[^]]*\](?::| out:)?|[\w.@-]+(?: out)?:(?= |$)|[\w.-]+ +\|(?= |$)) ?")
_NUMBER = r"(?<![^\s/|,:])(-?[0-9]{1,9}(?:\.[0-9]{1,9})?)"


def lines_of(output: str) -> list[str]:
    """Without colour codes, and without prefixes where most lines have one."""
    text = _ESCAPE.sub("", output)
    if not text.endswith(_ENDINGS):
        text += _CUT
    lines = [line.rstrip() for line in text.splitlines() if line.strip()]
    while True:
        prefixes = [_PREFIX.match(line) for line in lines]
        if 2 * sum(map(bool, prefixes)) <= len(lines):
            return lines
        pairs = zip(lines, prefixes, strict=True)
        lines = [line[prefix.end() :] if prefix else line for line, prefix in pairs]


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
