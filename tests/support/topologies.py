"""Matrices as nvidia-smi prints them."""


def matrix(link, gpus=4, nics=("mlx5_0", "mlx5_bond_1")):
    """`link` takes two GPUs' numbers. Each half of the GPUs has a NUMA node and a NIC."""
    names = [*(f"GPU{n}" for n in range(gpus)), *(f"NIC{n}" for n in range(len(nics)))]
    nodes = [*(2 * n // gpus for n in range(gpus)), *range(len(nics))]

    def cell(a, b):
        if a == b:
            return " X "
        return link(a, b) if max(a, b) < gpus else "PXB" if nodes[a] == nodes[b] else "SYS"

    lines = ["\t".join(["", *names, "CPU Affinity", "NUMA Affinity", "GPU NUMA ID"])]
    for a, name in enumerate(names):
        place = [("0-11,24-35", "12-23,36-47")[nodes[a]], str(nodes[a]), "", "N/A"]
        lines.append(
            "\t".join([name, *(cell(a, b) for b in range(len(names))), *place * (a < gpus)])
        )
    legend = [f"  NIC{n}: {nic}" for n, nic in enumerate(nics)]
    return "\n".join([*lines, "", "NIC Legend:", "", *legend, ""])


def switched(a, b):
    return "NV12"


def paired(a, b):
    return "NV4" if a // 2 == b // 2 else "SYS"
