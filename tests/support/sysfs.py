"""A folder shaped like /sys/class/infiniband. It stands in for hardware that no test host has."""

import shlex

LINK_LOCAL = "fe80:0000:0000:0000:0a00:27ff:fe00:0001"
MAPPED = "0000:0000:0000:0000:0000:ffff:"


def port_script(root, device, layer="Ethernet", rate=200, state="4: ACTIVE", gid=3, port=1):
    """Shell lines that add a port. `gid` is the index of its RoCE v2 entry for IPv4, or None."""
    files = {"state": state, "rate": f"{rate} Gb/sec (4X HDR)", "link_layer": layer}
    gids = {0: (LINK_LOCAL, "IB/RoCE v1"), 1: (LINK_LOCAL, "RoCE v2")}
    if gid is not None:
        gids |= {gid - 1: (MAPPED + "c000:0201", "IB/RoCE v1")}
        gids |= {gid: (MAPPED + "c000:0201", "RoCE v2")}
    for index, (value, kind) in gids.items():
        files[f"gids/{index}"] = value
        files[f"gid_attrs/types/{index}"] = kind
        files[f"gid_attrs/ndevs/{index}"] = "ens1"
    folder = shlex.quote(f"{root}/{device}/ports/{port}")
    # Reading a folder fails, as reading an unused entry does.
    lines = [
        f"mkdir -p {folder} && cd {folder} && mkdir -p gids/200 gid_attrs/types gid_attrs/ndevs"
    ]
    lines += (f"echo {shlex.quote(text)} > {name}" for name, text in files.items())
    return " && ".join(lines) + "\n"
