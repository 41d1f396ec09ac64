"""A glance as lines and rows that fit one screen, however many hosts there are."""

from collections.abc import Sequence

from provision.report.glance import Glance, HostGlance
from provision.report.wording import number, printable
from provision.spec import fold_hosts

MOST_ROWS = 16
LONGEST_NAMES = 40
# For each column: the figure, what to divide it by, and its unit.
DEVICE_COLUMNS = {
    "devices": ("devices", 1, ""),
    "use": ("utilization", 1, "%"),
    "memory": ("memory_used_mib", 1024, " GiB"),
    "hottest": ("temperature_c", 1, " °C"),
    "power": ("power_w", 1, " W"),
}
HOST_COLUMNS = {
    "host CPU": ("cpu_utilization", 1, "%"),
    "host memory": ("host_memory_used_mib", 1024, " GiB"),
}


def headlines(glance: Glance) -> list[str]:
    name = glance.id + (f" ({glance.job})" if glance.job else "")
    step = _dash(glance.step) + (f" of {glance.total_steps}" if glance.total_steps else "")
    figures = [
        f"step {step}",
        f"loss {'-' if glance.loss is None else number(glance.loss)}",
        f"step time {'-' if glance.step_ms is None else number(glance.step_ms) + ' ms'}",
        f"restarts {glance.restarts}",
        *([] if glance.power_w is None else [f"power {glance.power_w:.0f} W"]),
    ]
    lines = [": ".join(filter(None, (name, glance.state, glance.reason))), "   ".join(figures)]
    if glance.simulated:
        lines.append("The cards are simulated, and so are their figures.")
    if glance.is_over and any(host.reading for host in glance.hosts):
        lines.append("The run is over: these are its last samples.")
    return [printable(line) for line in lines]


def host_table(glance: Glance) -> tuple[list[str], list[list[str]]]:
    """Columns and rows. A row's last cell says what is odd about its hosts."""
    columns = HOST_COLUMNS if glance.accelerator == "cpu" else DEVICE_COLUMNS | HOST_COLUMNS
    rows = [
        [_names(hosts), *(_span(hosts, *c) for c in columns.values()), ", ".join(hosts[0].odd)]
        for hosts in _groups(glance.hosts)
    ]
    return ["host", *columns, ""], rows


def _groups(hosts: Sequence[HostGlance]) -> list[list[HostGlance]]:
    """A row a host while they fit; then one for the usual hosts; then one for each oddity."""
    if len(hosts) <= MOST_ROWS:
        return [[host] for host in hosts]
    alike: dict[tuple[str, ...], list[HostGlance]] = {}
    for host in hosts:
        alike.setdefault(host.odd, []).append(host)
    usual = alike.pop((), [])
    odd = [[host] for host in hosts if host.odd]
    return [*(odd if len(odd) < MOST_ROWS else alike.values()), *filter(None, [usual])]


def _names(hosts: Sequence[HostGlance]) -> str:
    folded = printable(fold_hosts([host.host for host in hosts]))
    fits = len(hosts) == 1 or len(folded) <= LONGEST_NAMES
    return folded if fits else f"{len(hosts)} hosts"


def _span(hosts: Sequence[HostGlance], key: str, divisor: int, unit: str) -> str:
    values = [v / divisor for host in hosts if (v := getattr(host.reading, key, None)) is not None]
    if not values:
        return "-"
    ends = (f"{value:.{int(divisor > 1)}f}" for value in (min(values), max(values)))
    return "-".join(dict.fromkeys(ends)) + unit


def _dash(value: int | None) -> str:
    return "-" if value is None else str(value)
