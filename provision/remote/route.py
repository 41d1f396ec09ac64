"""How to reach a host: the inventory's word first, then ~/.ssh/config, then SSH's defaults."""

import getpass
import glob
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import paramiko

from provision.errors import BadInput, Problem
from provision.spec import SshSpec

MAX_DEPTH = 16  # of includes and of jumps; deeper means a loop


@dataclass(frozen=True)
class Route:
    hostname: str
    port: int
    user: str
    key: Path | None  # the inventory's, which must exist
    identity_files: tuple[Path, ...]
    identities_only: bool
    known_hosts: tuple[Path, ...]  # accepted keys go into the first
    key_name: str  # what known_hosts calls this host
    timeout: float
    jump: "Route | None"
    proxy_command: str | None


def load_ssh_config() -> paramiko.SSHConfig:
    path = Path.home() / ".ssh" / "config"
    try:
        return paramiko.SSHConfig.from_text(_with_includes(path) if path.exists() else "")
    except (OSError, ValueError, paramiko.SSHException) as error:
        raise BadInput(Problem(f"cannot be read: {error}", "Mend it.", str(path))) from error


def _with_includes(path: Path, section: str = "Host *", depth: int = 0) -> str:
    """paramiko does not follow `Include`."""
    if depth > MAX_DEPTH:
        raise ValueError(f"{path} includes itself")
    lines = []
    for line in path.read_text(errors="replace").splitlines():
        include = re.match(r"\s*include[\s=]+(.*)", line, re.IGNORECASE)
        if re.match(r"\s*(host|match)[\s=]", line, re.IGNORECASE):
            section = line
        if not include:
            lines.append(line)
            continue
        for pattern in shlex.split(include[1], comments=True):
            for found in sorted(glob.glob(str(Path.home() / ".ssh" / Path(pattern).expanduser()))):
                lines += [_with_includes(Path(found), section, depth + 1), section]
    return "\n".join(lines)


def route_to(host: str, ssh: SshSpec, config: paramiko.SSHConfig, depth: int = 0) -> Route:
    if depth > MAX_DEPTH:
        raise BadInput(Problem("its jump hosts form a loop", "Mend ProxyJump in ~/.ssh/config."))
    entry = config.lookup(host)
    hostname = entry["hostname"]
    port = ssh.port or int(entry.get("port", 22))
    jump = _last_hop(ssh.jump or entry.get("proxyjump", "none"), host, ssh, config, depth)
    user_files = shlex.split(entry.get("userknownhostsfile", "~/.ssh/known_hosts"))
    known_hosts = [str(ssh.known_hosts)] if ssh.known_hosts else user_files
    return Route(
        hostname=hostname,
        port=port,
        user=ssh.user or entry.get("user") or getpass.getuser(),
        key=ssh.key,
        identity_files=tuple(Path(name).expanduser() for name in entry.get("identityfile", ())),
        identities_only=entry.get("identitiesonly", "no").lower() == "yes",
        known_hosts=(
            *(Path(name).expanduser() for name in known_hosts),
            Path("/etc/ssh/ssh_known_hosts"),
        ),
        key_name=entry.get("hostkeyalias") or (hostname if port == 22 else f"[{hostname}]:{port}"),
        timeout=ssh.timeout,
        jump=jump,
        proxy_command=None if jump else entry.get("proxycommand"),
    )


def _last_hop(
    hops: str, host: str, ssh: SshSpec, config: paramiko.SSHConfig, depth: int
) -> Route | None:
    earlier, _, last = hops.rpartition(",")
    hop = urlsplit("//" + last.strip().removeprefix("ssh://"))
    name = re.sub(r"^.*@|:\d+$|[\[\]]", "", hop.netloc)  # `hostname` would lower an alias's case
    if hops.lower() == "none" or (name == host and depth > 0):  # `Host *` covers the jump host too
        return None
    settings = {"user": hop.username, "port": hop.port, "jump": earlier or None}
    return route_to(name, ssh.model_copy(update=settings), config, depth + 1)
