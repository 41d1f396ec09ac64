"""Tells a log from a file that is no log, where its lines show neither a step nor a failure."""

import re

_CONTROL = re.compile(r"[\x01-\x06\x0e-\x1a\x1c-\x1f]")
_SOURCE = re.compile(
    r"(?m)^(?:#!/|#include\b|import [\w.]+(?: as \w+)?$|from [\w.]+ import |(?:def|class) \w+[(:])"
)
_HAS_RUN = re.compile(r"Traceback \(most recent|\d\d:\d\d:\d\d[,.]\d")  # a log may quote its script
_TRAINING = re.compile(
    r"iteration +\d+ */ *\d+ \||\bstep=\d+, skipped=|\{.loss.: |CCL (?:INFO|WARN) |time \(ms\) \|"
)
_LOG_LINE = re.compile(
    r"\d\d:\d\d:\d\d|\[ *\d+\.\d{6}\]|\[(?:INFO|DEBUG|WARN(?:ING)?|ERROR|[Rr]ank ?\d+)[\]|]"
    r"|^(?:\S+: )?(?:INFO|DEBUG|WARNING|ERROR)\b|Warning: |\[[WEI][ \d]|it/s\]|s/it\]"
    r"|(?i:\b(?:step|epoch|iter(?:ation)?|loss|world.size)['\"]?[ =:]+\d)"
    r"|import \w+ failed| \.{8,} "
)
_SAMPLE = 1 << 18


def is_binary(text: str) -> bool:
    sample = text[:_SAMPLE]
    return len(_CONTROL.findall(sample)) > 2 + len(sample.replace("\0", "")) // 50


def is_source_code(text: str) -> bool:
    """Code quotes the very errors that it raises or handles."""
    return bool(_SOURCE.search(text[:2048])) and not _HAS_RUN.search(text)


def is_log(text: str) -> bool:
    lines = [line[:512] for line in text[:_SAMPLE].splitlines() if line.strip()]
    logged = sum(bool(_LOG_LINE.search(line)) for line in lines)
    return bool(_TRAINING.search(text)) or logged > len(lines) // 5
