"""`report` and `compare`, and the tables that `launch` ends with."""

import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from provision.cli.options import Context, Json, pairs, with_context
from provision.cli.output import show_json, show_table, tell
from provision.errors import BadInput, Problem

if TYPE_CHECKING:
    from provision.report.comparison import Comparison
    from provision.report.given import Given
    from provision.report.model import Report
    from provision.report.sheet import Sheet

T = TypeVar("T")

Job = Annotated[str | None, typer.Option("--job", metavar="JOB", help="The preset that was run.")]
Card = Annotated[str | None, typer.Option(metavar="NAME", help="The card, for its peak and chips.")]
Cards = Annotated[str | None, typer.Option(metavar="N", help="Physical cards, on all hosts.")]
Peak = Annotated[str | None, typer.Option(metavar="X", help="Of one card; else from --card.")]
Batch = Annotated[str | None, typer.Option(metavar="N", help="The global batch; else from --job.")]
Network = Annotated[str | None, typer.Option(metavar="TEXT", help="Such as `10 Gb Ethernet`.")]
Changes = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="As given to `launch`.")
]
Steps = Annotated[str | None, typer.Option(metavar="A:B", help="The steps to time; else 50:150.")]
Csv = Annotated[bool, typer.Option("--csv", help="Print the figures, then each step, as CSV.")]
Markdown = Annotated[bool, typer.Option("--markdown", help="Print Markdown.")]
Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with plots.")]
Redact = Annotated[bool, typer.Option("--redact", help="Drop host names, user names and paths.")]


@with_context
def report(
    context: Context,
    source: Annotated[
        str | None, typer.Argument(metavar="[RUN|LOG|SAVED.json]", help="Else your newest run.")
    ] = None,
    job: Job = None,
    card: Card = None,
    cards: Cards = None,
    changes: Changes = None,
    window: Steps = None,
    peak_tflops: Peak = None,
    batch: Batch = None,
    network: Network = None,
    as_json: Json = False,
    as_csv: Csv = False,
    as_markdown: Markdown = False,
    html: Html = None,
    redact: Redact = False,
) -> None:
    """Throughput, efficiency and loss of a run, or offline of a log or a saved report."""
    from provision.workflows.report import report

    form = _form(json=as_json, csv=as_csv, markdown=as_markdown)
    given = _given(changes, job, card, cards, peak_tflops, batch, window, network)
    found = report(source, given, lambda: context.inventory, redact=redact, trust=context.trust)
    _show(found, form, html)


@with_context
def compare(
    context: Context,
    a: Annotated[str, typer.Argument(metavar="A", help="The reference.")],
    b: Annotated[str, typer.Argument(metavar="B", help="Ratios are B over A.")],
    labels: Annotated[str | None, typer.Option(metavar="A,B", help="The sides' names.")] = None,
    job: Job = None,
    card: Card = None,
    cards: Cards = None,
    changes: Changes = None,
    window: Steps = None,
    peak_tflops: Peak = None,
    batch: Batch = None,
    network: Network = None,
    as_json: Json = False,
    as_csv: Csv = False,
    as_markdown: Markdown = False,
    html: Html = None,
    redact: Redact = False,
) -> None:
    """Two runs, logs or saved reports side by side, with a verdict on their loss curves.

    --job, --card, --cards, --peak-tflops, --batch, --network and --window take one value for both
    sides, or one for each, as in --card V100-PCIE,MLU370-X8.
    """
    from provision.workflows.report import compare

    form = _form(json=as_json, csv=as_csv, markdown=as_markdown)
    first, second = zip(
        *map(_each, (job, card, cards, peak_tflops, batch, window, network)), strict=True
    )
    found = compare(
        (a, b),
        (_given(changes, *first), _given(changes, *second)),
        lambda: context.inventory,
        labels=None if labels is None else _each(labels),
        redact=redact,
        trust=context.trust,
    )
    _show(found, form, html)


def show_report(report: "Report") -> None:
    _show(report, None, None)


def report_document(report: "Report") -> dict[str, Any]:
    """Holds every step, which suits a preset's run; `report --json` streams them."""
    from provision.report.documents import step_record, summary

    return summary(report) | {"steps": [step_record(line) for line in report.steps]}


def show_sweep(
    rows: Sequence[tuple[Mapping[str, str], str | None, "Report | str"]], as_json: bool
) -> None:
    """Each row has the swept settings, the run's id, and its report or why there is none."""
    from provision.report.sweep import sweep_document, sweep_notes, sweep_table

    if as_json:
        show_json(sweep_document(rows))
        return
    table = sweep_table(rows)
    show_table(table.columns, table.rows)
    _show_lines([f"note: {note}" for note in sweep_notes(rows)])


def _form(**asked: bool) -> str | None:
    chosen = [name for name, wanted in asked.items() if wanted]
    if len(chosen) > 1:
        flags = " and ".join(f"--{name}" for name in chosen)
        raise BadInput(Problem(f"{flags} would share stdout", "Choose one; --html goes with any."))
    return chosen[0] if chosen else None


def _each(text: str | None) -> tuple[str, str]:
    values = [value.strip() for value in (text or "").split(",")]
    if len(values) > 2:
        raise BadInput(
            Problem(f"`{text}` has {len(values)} values", "Give one for each side: A,B.")
        )
    return values[0], values[-1]


def _given(
    changes: Sequence[str] | None,
    job: str | None,
    card: str | None,
    cards: str | None,
    peak_tflops: str | None,
    batch: str | None,
    window: str | None,
    network: str | None,
) -> "Given":
    from provision.report.given import Given
    from provision.report.timing import parse_window

    return Given(
        job=job or None,
        card=card or None,
        cards=_number("--cards", cards, int),
        settings=pairs("--set", changes),
        peak_tflops=_number("--peak-tflops", peak_tflops, float),
        batch=_number("--batch", batch, int),
        window=parse_window(window) if window else None,
        network=network or None,
    )


def _number(flag: str, text: str | None, kind: Callable[[str], T]) -> T | None:
    try:
        return kind(text) if text else None
    except ValueError:
        cause = f"`{text}` is not a {'whole ' * (kind is int)}number"
        raise BadInput(Problem(cause, f"Write it as in {flag} 16.", flag)) from None


def _show(subject: "Report | Comparison", form: str | None, html: Path | None) -> None:
    from provision.report.documents import comparison_document, report_json
    from provision.report.markdown import markdown
    from provision.report.model import Report
    from provision.report.sheet import sheet_of
    from provision.report.spreadsheet import write_csv
    from provision.workflows.report import write_page

    if html:
        write_page(subject, html)
    if form == "json" and isinstance(subject, Report):
        sys.stdout.writelines(report_json(subject))
    elif form == "json" and not isinstance(subject, Report):
        show_json(comparison_document(subject))
    elif form == "csv":
        sheet = sheet_of(subject)
        write_csv(sheet.sides, sys.stdout)
        for remark in _remarks(sheet):  # they have no place in the table
            tell(remark)
    elif form == "markdown":
        print(markdown(sheet_of(subject)), end="")
    else:
        _show_sheet(sheet_of(subject))
    if html:
        tell(f"Wrote {html}.")


def _show_sheet(sheet: "Sheet") -> None:
    print(*filter(None, (_styled(sheet.title, bold=True), sheet.subtitle)), "", sep="\n")
    show_table(sheet.results.columns, sheet.results.rows)
    _show_lines(_loss_curves(sheet))
    if sheet.verdict:
        headline = ", ".join(f"{name} {value}" for name, value in sheet.highlights)
        _show_lines([_styled(headline, bold=True), sheet.verdict] if headline else [sheet.verdict])
    for timeline in sheet.timelines:
        _show_lines([_styled(timeline.title, bold=True)])
        show_table(timeline.columns, timeline.rows)
    _show_lines(_remarks(sheet))


def _loss_curves(sheet: "Sheet") -> list[str]:
    from provision.report.sketch import MARKS, OVERLAP, sketch

    width = min(shutil.get_terminal_size().columns, 100) if sys.stdout.isatty() else 80
    lines = sketch([report.loss_curve for report in sheet.sides.values()], width)
    marks = {m: _styled(m, fg=colour) for m, colour in zip(MARKS, ("cyan", "yellow"), strict=True)}
    keys = [f"{marks[mark]} {label}" for mark, label in zip(MARKS, sheet.sides, strict=False)]
    legend = "   ".join(["loss", *keys, f"{OVERLAP} both"]) if len(keys) > 1 else "loss"
    return lines and [legend, *(line.translate(str.maketrans(marks)) for line in lines)]


def _remarks(sheet: "Sheet") -> list[str]:
    return [*(f"warning: {w}" for w in sheet.warnings), *(f"note: {n}" for n in sheet.notes)]


def _show_lines(lines: Sequence[str]) -> None:
    if lines:
        print("", *lines, sep="\n")


def _styled(text: str, **style: Any) -> str:
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    return typer.style(text, **style) if coloured else text
