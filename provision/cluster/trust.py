"""The two keys of a cluster: one that containers log in with, one that they answer with."""

from collections.abc import Mapping

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

CLUSTER_KEY = "cluster/cluster_key"
HOST_KEY = "cluster/host_key"


def key_files(stored: Mapping[str, bytes]) -> dict[str, bytes]:
    """The cluster's keys where it has them, else fresh ones, with the files that pin them.

    All containers share one host key. Each holds the cluster key, and so is root in all the
    others already; and a new host then needs no line in anyone's known_hosts.
    """
    try:
        return _files(stored[CLUSTER_KEY], stored[HOST_KEY])
    except (KeyError, ValueError, UnsupportedAlgorithm):
        return _files(_fresh_key(), _fresh_key())


def _files(cluster_key: bytes, host_key: bytes) -> dict[str, bytes]:
    return {
        CLUSTER_KEY: cluster_key,
        HOST_KEY: host_key,
        "cluster/authorized_keys": _public_half(cluster_key),
        "cluster/known_hosts": b"glmctl " + _public_half(host_key),
    }


def _fresh_key() -> bytes:
    return Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.OpenSSH,
        serialization.NoEncryption(),
    )


def _public_half(private: bytes) -> bytes:
    public = serialization.load_ssh_private_key(private, password=None).public_key()
    form = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    return public.public_bytes(*form) + b"\n"
