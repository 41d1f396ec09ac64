"""`report` and `compare`. A file needs no inventory, so SSH is imported only for a run."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from provision.errors import BadInput, Problem
from provision.formats.logs import LogReader, read_log
from provision.report.comparison import Comparison, default_labels
from provision.report.energy import MOST_SAMPLES, telemetry_of
from provision.report.facts import Origin
from provision.report.given import Given, with_given
from provision.report.history import attempts_of
from provision.report.model import Report
from provision.report.redaction import redacted
from provision.report.saved import is_saved, read_saved
from provision.report.sheet import sheet_of
from provision.report.sources import from_log, from_run
from provision.workflows.source import names_a_run

if TYPE_CHECKING:
    from provision.remote import Trust
    from provision.runs.desk import Desk
    from provision.runs.run import Run
    from provision.spec import Inventory


def report(
    source: str | None,
    given: Given,
    inventory: Callable[[], "Inventory"],
    *,
    redact: bool = False,
    trust: "Trust | None" = None,
) -> Report:
    """Of a log, a saved report or a run; without a source, of the caller's own newest run."""
    given.check()
    if source is None or names_a_run(source):
        found = _fetch(inventory(), source, trust)
    else:
        found = report_of_file(Path(source))
    found = with_given(found, given)
    return redacted(found) if redact else found


def compare(
    sources: tuple[str, str],
    given: tuple[Given, Given],
    inventory: Callable[[], "Inventory"],
    *,
    labels: tuple[str, str] | None = None,
    redact: bool = False,
    trust: "Trust | None" = None,
) -> Comparison:
    if labels and (not all(labels) or labels[0] == labels[1]):
        fix = "Give two different names, as in --labels V100,MLU370."
        raise BadInput(Problem("the labels do not tell the sides apart", fix, "--labels"))
    a, b = (
        report(source, own, inventory, redact=redact, trust=trust)
        for source, own in zip(sources, given, strict=True)
    )
    return Comparison(a, b, labels or default_labels(a, b))


def report_of_file(path: Path) -> Report:
    try:
        return read_saved(path) if is_saved(path) else from_log(Origin(path.name), read_log(path))
    except OSError as error:
        fix = "Give a log, a saved `report --json`, or a run's id from `glmctl runs`."
        raise BadInput(Problem(f"cannot be read: {error.strerror}", fix, str(path))) from error


def report_of_run(desk: "Desk", run: "Run") -> Report:
    from provision.runs.telemetry import fetch_samples

    reader = LogReader()
    run = desk.follow(run, reader.feed, to_the_end=False)
    origin = Origin(run.id, run.id, run.state, run.started, run.user, tuple(run.hosts))
    request = desk.request(run)
    found = from_run(origin, reader.finish(), request)
    samples = fetch_samples(desk, run, request, MOST_SAMPLES)
    attempts = attempts_of(run.attempts, None if run.is_over else samples.now)
    return replace(found, attempts=attempts, telemetry=telemetry_of(samples.series, attempts))


def write_page(subject: Report | Comparison, path: Path) -> None:
    from provision.report.page import page

    write_html(page(sheet_of(subject)), path)


def write_html(text: str, path: Path) -> None:
    try:
        if path.is_file() and path.stat().st_size and path.suffix.lower() not in (".html", ".htm"):
            cause = "exists and is no page, so it is not overwritten"
            raise BadInput(Problem(cause, "Give --html a name that ends in .html.", str(path)))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        cause = f"cannot be written: {error.strerror}"
        raise BadInput(Problem(cause, "Give --html another file.", str(path))) from error


def _fetch(inventory: "Inventory", run: str | None, trust: "Trust | None") -> Report:
    from provision.remote import Fleet
    from provision.runs.desk import open_desk

    with Fleet(trust) as fleet, open_desk(inventory, fleet) as desk:
        return report_of_run(desk, desk.pick(run))
