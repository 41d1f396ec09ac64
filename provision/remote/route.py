"""How to reach a host: the inventory's word first, then ~/.ssh/config, then SSH's defaults."""

import getpass
import glob
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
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


class SshConfig:
    """paramiko tries every section for every host, and a cluster may have a section for each."""

    def __init__(self, text: str) -> None:
        self._whole = paramiko.SSHConfig.from_text(text)
        self._renames = "canonicalizehostname" in text.lower()  # then any section may apply
        self._sections = re.split(r"(?m)^(?=Match |Host \*$)", text)
        self._general: list[int] = []
        self._by_name: dict[str, list[int]] = defaultdict(list)
        for index, section in enumerate(self._sections):
            if named := re.match(r"Match originalhost ([\w.,:-]+)\s", section):
                for name in set(named[1].split(",")):
                    self._by_name[name].append(index)
            else:
                self._general.append(index)

    def lookup(self, host: str) -> paramiko.SSHConfigDict:
        if self._renames or not self._by_name:
            return self._whole.lookup(host)
        relevant = sorted([*self._general, *self._by_name.get(host, ())])
        text = "".join(self._sections[index] for index in relevant)
        return paramiko.SSHConfig.from_text(text).lookup(host)


def load_ssh_config() -> SshConfig:
    path = Path.home() / ".ssh" / "config"
    try:
        return SshConfig(_with_includes(path) if path.exists() else "")
    except (OSError, ValueError, paramiko.SSHException) as error:
        raise BadInput(Problem(f"cannot be read: {error}", "Mend it.", str(path))) from error


def _with_includes(path: Path, within: str = "", depth: int = 0) -> str:
    """paramiko does not follow `Include`. `within` has the criteria of the sections around it."""
    if depth > MAX_DEPTH:
        raise ValueError(f"{path} includes itself")
    lines, criteria = [], within
    for line in path.read_text("utf-8", "replace").splitlines():
        setting = re.match(r"\s*(\w+)[\s=]+(.*)", line)
        keyword, value = (setting[1].lower(), setting[2].strip()) if setting else ("", "")
        if keyword in ("host", "match"):
            criteria = f"{within} {_criteria(keyword, value)}".strip()
            lines.append(_section(criteria))
        elif keyword == "include":
            for found in _included(value):
                lines += [_with_includes(found, criteria, depth + 1), _section(criteria)]
        elif keyword in ("proxycommand", "proxyjump"):
            # One key for both, so that the first found wins, and with its % tokens left alone.
            lines.append(f"proxy {keyword} {value}")
        else:
            lines.append(line)
    return "\n".join(lines)


def _criteria(keyword: str, value: str) -> str:
    words = shlex.split(value, comments=True)
    if words in (["*"], ["all"]):
        return ""
    if keyword == "host":
        return shlex.join(["originalhost", ",".join(words)])
    return shlex.join(word for word in words if word != "all")


def _section(criteria: str) -> str:
    return f"Match {criteria}" if criteria else "Host *"


def _included(patterns: str) -> Iterator[Path]:
    for pattern in shlex.split(patterns, comments=True):
        found = glob.glob(str(Path.home() / ".ssh" / Path(pattern).expanduser()))
        yield from filter(Path.is_file, map(Path, sorted(found)))


def route_to(host: str, ssh: SshSpec, config: SshConfig, depth: int = 0) -> Route:
    if depth > MAX_DEPTH:
        raise BadInput(Problem("its jump hosts form a loop", "Mend ProxyJump in ~/.ssh/config."))
    entry = config.lookup(host)
    hostname = entry["hostname"]
    user = ssh.user or entry.get("user") or getpass.getuser()
    try:
        port = ssh.port or int(entry.get("port", 22))
        way, _, proxy = entry.get("proxy", "proxyjump none").partition(" ")
        tokens = {"%": "%", "h": hostname, "n": host, "p": str(port), "r": user}
        proxy = re.sub("%([%hnpr])", lambda token: tokens[token[1]], proxy)
        hops = ssh.jump or (proxy.strip('"') if way == "proxyjump" else "none")
        jump = _last_hop(hops, host, ssh, config, depth)
        user_files = shlex.split(entry.get("userknownhostsfile", "~/.ssh/known_hosts"))
    except ValueError as error:
        cause = f"its settings in ~/.ssh/config make no sense: {error}"
        raise BadInput(Problem(cause, "Mend them; `ssh -G HOST` checks them.")) from error
    by_command = way == "proxycommand" and not ssh.jump and proxy.lower() != "none"
    known_hosts = [str(ssh.known_hosts)] if ssh.known_hosts else user_files
    return Route(
        hostname=hostname,
        port=port,
        user=user,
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
        proxy_command=proxy if by_command else None,
    )


def _last_hop(hops: str, host: str, ssh: SshSpec, config: SshConfig, depth: int) -> Route | None:
    earlier, _, last = hops.rpartition(",")
    hop = urlsplit("//" + last.strip().removeprefix("ssh://"))
    name = re.sub(r"^.*@|:\d+$|[\[\]]", "", hop.netloc)  # `hostname` would lower an alias's case
    if hops.lower() == "none" or (name == host and depth > 0):  # `Host *` covers the jump host too
        return None
    settings = {"user": hop.username, "port": hop.port, "jump": earlier or None}
    return route_to(name, ssh.model_copy(update=settings), config, depth + 1)
