"""`explain`. A file needs no inventory, so SSH is imported only for a run."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from provision.errors import BadInput, Problem
from provision.formats.logs.files import pieces_of
from provision.formats.logs.text import BLOCK
from provision.formats.pasted import clean
from provision.health.causes import Scan
from provision.health.causes.likeness import is_binary, is_log, is_source_code
from provision.health.finding import Finding
from provision.health.outputs import READS, explain_output
from provision.workflows.source import names_a_run

if TYPE_CHECKING:
    from provision.remote import Trust
    from provision.runs.run import Run
    from provision.spec import Inventory

HEAD = 2 * BLOCK  # no tool prints more


@dataclass(frozen=True)
class Explanation:
    kind: str
    findings: list[Finding]
    facts: dict[str, Any] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)  # the facts in words


def explain(
    source: str | None, inventory: Callable[[], "Inventory"], *, trust: "Trust | None" = None
) -> Explanation:
    """Of a file, `-` for stdin, or a run; without a source, of the caller's own newest run."""
    if source is not None and not names_a_run(source):
        return explain_file(source)
    from provision.workflows.runs import logs

    return _of_run(logs(inventory(), source, lambda _: None, follow=False, trust=trust))


def explain_file(source: str) -> Explanation:
    scan, head = Scan(), bytearray()
    pieces = _pieces(source)
    for data in pieces:
        head += data
        if len(head) >= HEAD:
            break
    is_utf16 = head.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = head[:HEAD].decode("utf-16" if is_utf16 else "utf-8-sig", "replace")
    if not text.strip():
        raise _refusal(source, "is empty")
    if is_binary(text):
        raise _refusal(source, "is not text; of archives, only gzip is read directly")
    output = explain_output(text)
    if not output and is_source_code(text):
        raise _refusal(source, "looks like source code")
    scan.feed(bytes(head))
    for data in pieces:
        scan.feed(data)
    findings = scan.finish()
    if output:
        named = {"unknown", *(finding.cause for finding in output.findings)}
        more = [finding for finding in findings if finding.cause not in named]
        return Explanation(output.kind, [*more, *output.findings], output.facts, output.lines)
    if not findings and not is_log(clean(text)):
        raise _refusal(source, "is neither a log nor an output that glmctl knows")
    return Explanation("log", findings)


def _of_run(run: "Run") -> Explanation:
    findings = [Finding(**finding) for finding in run.findings or ()]
    line = ": ".join(filter(None, (run.id, run.state, run.reason)))
    return Explanation(
        "log", findings, {"run": run.id, "state": run.state}, [line, *run.earlier_faults]
    )


def _pieces(source: str) -> Iterator[bytes]:
    try:
        with nullcontext(sys.stdin.buffer) if source == "-" else Path(source).open("rb") as opened:
            yield from pieces_of(cast(io.BufferedReader, opened))
    except EOFError:
        return  # a gzip file that a crash cut short
    except BadInput as error:
        raise _refusal(source, error.problems[0].cause) from error
    except OSError as error:
        raise _refusal(source, f"cannot be read: {error.strerror}") from error


def _refusal(source: str, cause: str) -> BadInput:
    fix = (
        "`explain` reads a run from `glmctl runs`; a training, launcher, Docker or kernel log; "
        "and the output of:"
    ) + "".join(f"\n    {tools}" for tools in READS)
    return BadInput(Problem(cause, fix, "stdin" if source == "-" else source))
