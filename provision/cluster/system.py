"""What a host's operating system says of itself, in one round trip."""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Network

from provision.accelerators import Accelerator, Hardware
from provision.cluster.ipsec import kernel_script, lacking_modules
from provision.cluster.rdma import SYSFS, ports_script, read_ports
from provision.formats.rdma import Port

# For any script that asks a host: a login's PATH may lack the administrator's tools.
PROLOGUE = "PATH=$PATH:/usr/sbin:/sbin:/usr/local/bin:/usr/local/sbin; export LC_ALL=C\n"
_CAP_SYS_RESOURCE = 1 << 24
_SCRIPT = """echo @ssh; echo "$SSH_CONNECTION"
echo @addresses; ip -o addr show scope global
echo @links; ip -o link
echo @routes; ip -4 route
echo @ports; cat /proc/net/tcp /proc/net/tcp6 | grep ' 0A '
echo @hardware; for p in {globs}; do [ -e "$p" ] && echo "$p"; done
echo @tools; for t in {tools}; do command -v $t; done
echo @excerpts; excerpt() {{ pattern=$1; shift; for p; do
  found=$(grep -soE "$pattern" "$p") && echo "$p" $found; done; }}
{excerpts}
echo @rdma; {rdma}
echo @ipsec; {ipsec}
echo @engine; read p </var/run/docker.pid
  grep -h '^CapEff\\|^Max locked' /proc/$p/status /proc/$p/limits
echo @missing; n=0; for p in {paths}; do
  [ -e "$p" ] || ls -d "$p" 2>&1 | grep -q 'Permission denied' || echo $n; n=$((n+1)); done
echo @free; for p in {disks}; do echo "$(df -Pk "$p" | tail -n +2)"; done
"""


@dataclass(frozen=True)
class System:
    ssh_address: str  # the host's own end of this connection
    interfaces: Mapping[str, str]  # address: interface
    mtus: Mapping[str, int]
    networks: frozenset[IPv4Network]
    listening: frozenset[int]
    hardware: Hardware
    missing: frozenset[str]
    free_bytes: Mapping[str, int]
    rdma: tuple[Port, ...] = ()
    lacks_for_ipsec: tuple[str, ...] = ()  # kernel modules, where that was asked
    memlock_ceiling: int | None = None  # where the engine may not raise its own limit


@dataclass(frozen=True)
class Survey:
    """The questions for one host."""

    accelerator: Accelerator
    paths: Sequence[str]  # that must exist
    disks: Sequence[str]
    rdma_root: str = SYSFS
    ipsec: bool = False

    @property
    def script(self) -> str:
        return PROLOGUE + _SCRIPT.format(
            globs=" ".join(self.accelerator.globs),
            tools=" ".join(self.accelerator.tools),
            excerpts="\n".join(
                f"excerpt {shlex.quote(pattern)} {glob}"
                for glob, pattern in self.accelerator.excerpts.items()
            ),
            rdma=ports_script(self.rdma_root),
            ipsec=kernel_script("/") if self.ipsec else "",
            paths=shlex.join(self.paths),
            disks=shlex.join(self.disks),
        )

    def read(self, output: str) -> System:
        parts = re.split(r"^@(\w+)\n", output, flags=re.MULTILINE)
        answers = dict(zip(parts[1::2], parts[2::2], strict=True))
        addresses = re.findall(r"(?m)^\d+: ([^\s@]+)\S*\s+inet6? ([^\s/]+)", answers["addresses"])
        links = re.findall(r"(?m)^\d+: ([^\s@:]+)\S* .*? mtu (\d+)", answers["links"])
        ports = re.findall(r"(?m)^\s*\d+: \w+:(\w{4}) ", answers["ports"])
        free = (re.search(r"(\d+)\s+\d+%", line) for line in answers["free"].split("\n"))
        return System(
            ssh_address="".join(answers["ssh"].split()[2:3]),
            interfaces=dict(_ipv4_first(addresses)),
            mtus={name: int(mtu) for name, mtu in links},
            networks=_networks(answers["routes"]),
            listening=frozenset(int(port, 16) for port in ports),
            hardware=Hardware(
                frozenset(answers["hardware"].split()),
                {path.rpartition("/")[2]: path for path in answers["tools"].splitlines()},
                dict(re.findall(r"(?m)^(\S+) (.*)", answers["excerpts"])),
            ),
            missing=frozenset(self.paths[int(index)] for index in answers["missing"].split()),
            free_bytes={
                disk: int(found[1]) * 1024
                for disk, found in zip(self.disks, free, strict=False)
                if found
            },
            rdma=read_ports(answers["rdma"]),
            lacks_for_ipsec=lacking_modules(answers["ipsec"]),
            memlock_ceiling=_memlock_ceiling(answers["engine"]),
        )


def _memlock_ceiling(engine: str) -> int | None:
    found = re.search(r"CapEff:\s*([0-9a-f]+)\s+Max locked memory +\S+ +(\d+)", engine)
    return int(found[2]) if found and not int(found[1], 16) & _CAP_SYS_RESOURCE else None


def _ipv4_first(found: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    return sorted(((address, name) for name, address in found), key=lambda pair: ":" in pair[0])


def _networks(routes: str) -> frozenset[IPv4Network]:
    networks = set()
    for line in routes.splitlines():
        with suppress(ValueError, IndexError):  # "default", "blackhole"
            networks.add(IPv4Network(line.split()[0]))
    # A VPN's 0.0.0.0/1 is a default route in disguise.
    return frozenset(network for network in networks if network.prefixlen >= 8)
