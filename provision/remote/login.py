"""Which keys a login offers, and in what order."""

import io
from collections.abc import Iterator
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from paramiko.auth_strategy import AuthSource, AuthStrategy, InMemoryPrivateKey, SourceResult
from paramiko.pkey import UnknownKeyType

from provision.errors import BadInput, Problem
from provision.remote.route import Route

DEFAULT_KEYS = ("id_ed25519", "id_ecdsa", "id_rsa")
_NO_KEY = (
    TypeError,
    ValueError,
    OSError,
    paramiko.SSHException,
    UnknownKeyType,
    UnsupportedAlgorithm,
)


class Login(AuthStrategy):
    """Named keys, then the agent's, then the default ones."""

    def __init__(self, route: Route) -> None:
        super().__init__(ssh_config=paramiko.SSHConfig())
        self._route = route
        self._agent: paramiko.Agent | None = None
        self._unusable: list[Path] = []
        if route.key and not route.key.is_file():
            fix = "Correct `ssh.key`, or leave it out to use ~/.ssh/config and the agent."
            raise BadInput(Problem(f"the key {route.key} does not exist", fix))

    def get_sources(self) -> Iterator[AuthSource]:
        route = self._route
        named = [*filter(None, [route.key]), *route.identity_files]
        yield from self._from_files(named)
        self._agent = paramiko.Agent()
        wanted = {blob for path in named for blob in _public_half(path)}
        # sshd allows six tries, so a named key that waits in the agent goes first.
        for key in sorted(self._agent.get_keys(), key=lambda key: key.get_base64() not in wanted):
            if key.get_base64() in wanted or not (route.identities_only and named):
                yield InMemoryPrivateKey(route.user, key)
        if not named:
            yield from self._from_files([Path.home() / ".ssh" / name for name in DEFAULT_KEYS])

    def _from_files(self, paths: list[Path]) -> Iterator[AuthSource]:
        for path in filter(Path.is_file, paths):
            try:
                key = _load(path)
            except _NO_KEY:
                self._unusable.append(path)
            else:
                yield InMemoryPrivateKey(self._route.user, key)

    def authenticate(self, transport: paramiko.Transport) -> list[SourceResult]:
        try:
            return super().authenticate(transport)
        except paramiko.AuthenticationException as error:
            raise BadInput(self._refusal()) from error
        finally:
            if self._agent:
                self._agent.close()

    def _refusal(self) -> Problem:
        cause = f"sshd refused every key offered for the user {self._route.user}"
        if self._unusable:
            path = self._unusable[0]
            return Problem(
                f"{cause}, and {path} has a passphrase or is no private key",
                f"Run `ssh-add {path}`, or set `ssh.key` to another key.",
            )
        return Problem(
            cause, "Authorise your key with `ssh-copy-id`, or set `ssh.user`, `ssh.key`."
        )


def _load(path: Path) -> paramiko.PKey:
    try:
        return paramiko.PKey.from_path(path)
    except paramiko.SSHException:
        # paramiko misreads PKCS#8, and some keys that have no comment.
        data = path.read_bytes()
        if b"OPENSSH PRIVATE KEY" in data:
            key: object = serialization.load_ssh_private_key(data, password=None)
        else:
            key = serialization.load_pem_private_key(data, password=None)
        if not isinstance(key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey):
            raise
    form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    plain = key.private_bytes(*form, serialization.NoEncryption()).decode()
    kind = paramiko.RSAKey if isinstance(key, rsa.RSAPrivateKey) else paramiko.ECDSAKey
    return kind.from_private_key(io.StringIO(plain))


def _public_half(path: Path) -> list[str]:
    public = Path(f"{path}.pub")
    return public.read_text(errors="replace").split()[1:2] if public.is_file() else []
