from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from provision.cli.options import Context, Json, with_context
from provision.cli.output import show_json

if TYPE_CHECKING:
    from provision.health.finding import Finding


@with_context
def explain(
    context: Context,
    source: Annotated[
        str | None,
        typer.Argument(metavar="[RUN|FILE]", help="`-` is stdin. Else your own newest run."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Why a run failed, or offline what a log or a tool's output says. Exits 1 on a finding."""
    from provision.workflows.explain import explain

    found = explain(source, lambda: context.inventory, trust=context.trust)
    if as_json:
        findings = [asdict(finding) for finding in found.findings]
        show_json({"kind": found.kind, "findings": findings, **found.facts})
    else:
        told = "\n\n".join(finding_texts(found.findings)) or "No fault found."
        print(*filter(None, ("\n".join(found.lines), told)), sep="\n\n")
    if found.findings:
        raise typer.Exit(1)


def finding_texts(findings: Iterable["Finding"]) -> Iterator[str]:
    """Hosts with the same fault are told once, with the first one's evidence."""
    alike: dict[tuple[str, str, str], list[Finding]] = {}
    for finding in findings:
        alike.setdefault((finding.cause, finding.summary, finding.fix), []).append(finding)
    for (cause, summary, fix), group in alike.items():
        hosts = [finding.host for finding in group if finding.host]
        quoted = group[:1] if hosts else group
        evidence = (f"  | {line}" for finding in quoted for line in finding.evidence.splitlines())
        headline = f"{summary} ({cause})" if summary else cause
        yield "\n".join(
            (f"{_folded(hosts)}: {headline}" if hosts else headline, *evidence, f"  {fix}")
        )


def _folded(hosts: list[str]) -> str:
    if len(hosts) == 1:
        return hosts[0]
    from provision.spec import fold_hosts

    return fold_hosts(hosts)
