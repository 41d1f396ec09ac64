"""Private keys on disk."""

import io
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from paramiko.pkey import UnknownKeyType

_NO_KEY = (
    TypeError,
    ValueError,
    OSError,
    paramiko.SSHException,
    UnknownKeyType,
    UnsupportedAlgorithm,
)
_OPENSSH = b"OPENSSH PRIVATE KEY"
_NO_CIPHER = b"b3BlbnNzaC1rZXktdjEAAAAABG5vbmU"  # how OpenSSH's format begins without one


def load_key(path: Path, passphrase: str | None = None) -> paramiko.PKey | None:
    try:
        return _load(path, passphrase.encode() if passphrase else None)
    except _NO_KEY:
        return None


def is_locked(path: Path) -> bool:
    try:
        data = path.read_bytes()
    except OSError:
        return False
    return _NO_CIPHER not in data if _OPENSSH in data else b"ENCRYPTED" in data


def public_half(path: Path) -> list[str]:
    public = Path(f"{path}.pub")
    return public.read_text("utf-8", "replace").split()[1:2] if public.is_file() else []


def _load(path: Path, password: bytes | None) -> paramiko.PKey:
    try:
        return paramiko.PKey.from_path(path, password)  # type: ignore[arg-type]
    except paramiko.SSHException:
        # paramiko misreads PKCS#8, and some keys that have no comment.
        data = path.read_bytes()
        if _OPENSSH in data:
            key: object = serialization.load_ssh_private_key(data, password)
        else:
            key = serialization.load_pem_private_key(data, password)
        if not isinstance(key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey):
            raise
    form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    plain = key.private_bytes(*form, serialization.NoEncryption()).decode()
    kind = paramiko.RSAKey if isinstance(key, rsa.RSAPrivateKey) else paramiko.ECDSAKey
    return kind.from_private_key(io.StringIO(plain))
