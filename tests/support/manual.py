"""The pages of the manual, and the examples in them."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.glob("*.md"))]

_BLOCK = re.compile(
    r"^(?:<!-- (?P<note>[^\n]*) -->\n)? *```(?P<language>\w*)\n(?P<text>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Example:
    where: str
    text: str
    note: str  # a comment on the line before it

    def __str__(self):
        return self.where


def examples(language, pages=PAGES):
    found = []
    for page in pages:
        text = page.read_text(encoding="utf-8")
        for block in _BLOCK.finditer(text):
            if block["language"] == language:
                line = text.count("\n", 0, block.start("text"))
                where = f"{page.name}:{line}"
                found.append(Example(where, textwrap.dedent(block["text"]), block["note"] or ""))
    return found


def prose(page):
    return _BLOCK.sub("", page.read_text(encoding="utf-8"))
