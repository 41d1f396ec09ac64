"""One read-only look at how a host is wired, from its own shell or from its container's."""

from dataclasses import dataclass, replace

from provision.accelerators import Accelerator
from provision.formats.topology import Topology, read_topology
from provision.formats.topology_sysfs import SYSFS_SCRIPT, read_sysfs

TOOL_SECONDS = 15
_KILLED, _NOT_FOUND = 137, 127
_PREFIXES = {"cambricon": "MLU", "ascend": "NPU"}


@dataclass(frozen=True)
class Wiring:
    topology: Topology
    trouble: str | None = None  # why the vendor's tool gave no matrix


def bounded(command: str, seconds: int = TOOL_SECONDS) -> str:
    """Its output, then `@exit CODE`. A tool stuck in its driver outlives SIGKILL, and is left."""
    tool = f'timeout -s KILL {seconds} {command} 2>&1; echo "@exit $?"'
    return f"( ({tool}) 2>/dev/null & ) | timeout {seconds + 1} cat"


def wiring_script(vendor: Accelerator, seconds: int = TOOL_SECONDS) -> str:
    matrix = bounded(vendor.topology_command, seconds) if vendor.topology_command else ""
    return f"{{ {SYSFS_SCRIPT}\n}} 2>/dev/null\necho @matrix\n{matrix}\ntrue"


def read_wiring(vendor: Accelerator, output: str) -> Wiring:
    listing, _, answer = output.partition("@matrix\n")
    seen = read_sysfs(listing, vendor.pci_vendor, _PREFIXES.get(vendor.name, "GPU"))
    if not vendor.topology_command:
        return Wiring(seen)
    said, ended, rest = answer.rpartition("@exit ")
    code = int(rest) if ended and rest.strip().isdigit() else _KILLED
    if code == _KILLED:
        return Wiring(seen, f"{vendor.tool} hung, and was given up on")
    if code == _NOT_FOUND and "shared librar" not in said:
        return Wiring(seen, f"{vendor.tool} was not found")
    if not code and (matrix := read_topology(said)):
        return Wiring(_completed(matrix, seen))
    first_line = (
        "".join(filter(str.isprintable, said.strip().partition("\n")[0][:200])) or "no output"
    )
    outcome = f"failed with code {code}" if code else "printed no matrix"
    return Wiring(seen, f"{vendor.tool} {outcome}: {first_line}")


def _completed(matrix: Topology, seen: Topology) -> Topology:
    """A matrix has no NUMA node without a device, no NIC without RDMA, and at times no nodes."""
    by_cpus = {cpus: node for node, cpus in seen.numa_cpus.items()}
    nodes = {
        gpu: by_cpus.get(matrix.cpu_affinity[gpu] or "") if node is None else node
        for gpu, node in matrix.numa_node.items()
    }
    nics = matrix.nics or seen.nics
    nodes |= {nic: seen.numa_node.get(nic) for nic in nics}
    return replace(matrix, nics=nics, numa_node=nodes, numa_cpus=seen.numa_cpus)
