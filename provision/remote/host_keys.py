"""Checks a host's key against known_hosts. fabric on its own would accept any key."""

import base64
import binascii
import hmac
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import paramiko

from provision.errors import BadInput, Problem
from provision.remote.route import Route

_OTHER_FILE = "Mend that, or name another file as `ssh.known_hosts`."


@dataclass(frozen=True)
class UnknownKey:
    name: str
    kind: str
    blob: str
    fingerprint: str
    file: Path  # where it goes once accepted


class KeyNotKnown(Exception):
    def __init__(self, key: UnknownKey) -> None:
        self.key = key


@dataclass(frozen=True)
class _Entry:
    marker: str
    names: str
    kind: str
    blob: str
    where: str

    def covers(self, name: str) -> bool:
        if self.names.startswith("|1|"):
            return _hash_matches(self.names, name)
        # Brackets are literal here: "[host]:2222".
        patterns = self.names.lower().replace("[", "[[]").split(",")
        matching = [pattern for pattern in patterns if fnmatchcase(name, pattern.lstrip("!"))]
        return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


def _hash_matches(hashed: str, name: str) -> bool:
    try:
        salt, digest = (base64.b64decode(part) for part in hashed.split("|")[2:])
    except (binascii.Error, ValueError):
        return False
    return hmac.digest(salt, name.encode(), "sha1") == digest


def _read(path: Path) -> Iterator[_Entry]:
    try:
        lines = path.read_text(errors="replace").splitlines()
    except FileNotFoundError:
        return
    except OSError as error:
        cause = f"{path} cannot be read: {error.strerror}"
        raise BadInput(Problem(cause, _OTHER_FILE)) from error
    for number, line in enumerate(lines, 1):
        words = line.split()
        marker = words.pop(0) if words and words[0].startswith("@") else ""
        if len(words) >= 3 and not words[0].startswith("#") and marker != "@cert-authority":
            yield _Entry(marker, words[0], words[1], words[2], f"{path}:{number}")


class KnownHosts:
    def __init__(self) -> None:
        self._files: dict[Path, list[_Entry]] = {}

    def policy_for(self, route: Route) -> "Policy":
        for path in route.known_hosts:
            if path not in self._files:
                self._files[path] = list(_read(path))
        entries = (entry for path in route.known_hosts for entry in self._files[path])
        return Policy(route, [entry for entry in entries if entry.covers(route.key_name.lower())])

    def accept(self, key: UnknownKey) -> None:
        known = self._files.setdefault(key.file, [])
        known.append(_Entry("", key.name, key.kind, key.blob, str(key.file)))
        try:
            key.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            unfinished = key.file.exists() and key.file.read_bytes()[-1:] not in (b"", b"\n")
            with key.file.open("a") as file:
                file.write("\n" * unfinished + f"{key.name} {key.kind} {key.blob}\n")
        except OSError as error:
            cause = f"cannot be written: {error.strerror}"
            raise BadInput(Problem(cause, _OTHER_FILE, str(key.file))) from error


class Policy(paramiko.MissingHostKeyPolicy):
    """The client is given no keys, so paramiko brings every host here."""

    def __init__(self, route: Route, entries: list[_Entry]) -> None:
        self._route = route
        self._trusted = [entry for entry in entries if not entry.marker]
        self._revoked = [entry for entry in entries if entry.marker]

    def knows_algorithm(self, algorithm: str) -> bool:
        kind = "ssh-rsa" if algorithm.startswith("rsa-sha2-") else algorithm
        return any(entry.kind == kind for entry in self._trusted)

    def missing_host_key(
        self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey
    ) -> None:
        name, blob = self._route.key_name, key.get_base64()
        for entry in self._revoked:
            if entry.blob == blob:
                cause = f"its host key is revoked ({entry.where})"
                raise BadInput(Problem(cause, "Give the host a new key."))
        if any(entry.blob == blob for entry in self._trusted):
            return
        if self._trusted:
            where = self._trusted[0].where
            raise BadInput(
                Problem(
                    f"its host key has changed: it shows {key.fingerprint}, not the key at {where}",
                    "Someone may be in between. If the host was reinstalled, run "
                    f"`ssh-keygen -R '{name}' -f {where.rsplit(':', 1)[0]}`.",
                )
            )
        file = self._route.known_hosts[0]
        raise KeyNotKnown(UnknownKey(name, key.get_name(), blob, key.fingerprint, file))
