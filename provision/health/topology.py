"""A topology, drawn for the terminal."""

from collections.abc import Iterator, Mapping, Sequence

from provision.formats.topology import Topology
from provision.report.wiring import Branch, Domain, Panel, diagram
from provision.report.wording import printable


def draw(topology: Topology) -> list[str]:
    """NUMA nodes with their devices and nearest NICs, then the links between devices."""
    drawn = diagram(topology)
    lines = list(_tree(drawn.domains))
    lines += filter(None, (drawn.other_nics, drawn.summary))
    if drawn.matrix:
        lines += ["", *_grid(drawn.matrix), ""]
    if drawn.legend:
        lines.append(f"({drawn.legend})")
    return [printable(line.rstrip()) for line in lines]


def draw_panel(panel: Panel) -> list[str]:
    remarks = [*(f"warning: {w}" for w in panel.warnings), *(f"note: {n}" for n in panel.notes)]
    lines = [*draw(panel.topology), *map(printable, remarks)]
    return [panel.title, *(f"  {line}".rstrip() for line in lines)]


def _tree(domains: Sequence[Domain]) -> Iterator[str]:
    width = max((len(b.devices) for domain in domains for b in domain.branches), default=0)
    for domain in domains:
        yield domain.title + f", CPUs {domain.cpus}" * bool(domain.cpus)
        for count, branch in enumerate(domain.branches, 1):
            yield f"{'└─' if count == len(domain.branches) else '├─'} {_branch(branch, width)}"


def _branch(branch: Branch, width: int) -> str:
    if branch.link:
        return f"{branch.devices:{width}} ──{branch.link}── {branch.nics}"
    return branch.devices or branch.nics


def _grid(matrix: Mapping[str, Sequence[str]]) -> list[str]:
    rows = [["", *matrix], *([name, *links] for name, links in matrix.items())]
    width = max(len(cell) for row in rows for cell in row)
    return [" ".join(cell.ljust(width) for cell in row) for row in rows]
