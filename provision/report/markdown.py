"""A sheet as GitHub's Markdown."""

import re

from provision.report.sheet import Row, Sheet, Table

_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#$!@]|:(?=//)|(?<=www)\.")


def escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)


def markdown(sheet: Sheet) -> str:
    remarks = [f"- **Warning:** {escape(text)}" for text in sheet.warnings]
    remarks += [f"- {escape(text)}" for text in sheet.notes]
    blocks = [
        f"# {escape(sheet.title)}",
        escape(sheet.subtitle),
        _table(sheet.results),
        ", ".join(f"{name}: **{value}**" for name, value in sheet.highlights) * bool(sheet.verdict),
        escape(sheet.verdict or ""),
        "\n".join(remarks),
        *map(_table, sheet.timelines),
        *map(_table, sheet.facts),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _table(table: Table) -> str:
    rule = "|---" * len(table.columns) + "|"
    return "\n".join([f"## {table.title}\n", _row(table.columns), rule, *map(_row, table.rows)])


def _row(cells: Row) -> str:
    return f"| {' | '.join(map(escape, cells))} |"
