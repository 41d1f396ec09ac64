"""One verified SSH connection, which notices when its host has died."""

import functools
import logging
import socket
import threading
import time
from typing import Any

import fabric
import paramiko

from provision.errors import BadInput, Problem
from provision.remote.host_keys import KnownHosts, Policy
from provision.remote.keyring import Keyring
from provision.remote.login import Login
from provision.remote.offer import Offer
from provision.remote.proxy import Proxy
from provision.remote.route import Route

KEEPALIVE_SECONDS = 5
SILENT_TIMEOUTS = 3  # of `ssh.timeout`, before an open connection counts as dead

logging.getLogger("paramiko").addHandler(logging.NullHandler())


@functools.cache
def _blank_config() -> Any:
    # The route has settled everything; fabric must not read ~/.ssh/config again, differently.
    return fabric.Config(lazy=True, ssh_config=paramiko.SSHConfig())


def connect(
    route: Route, known_hosts: KnownHosts, jump: paramiko.Transport | None, keyring: Keyring
) -> paramiko.SSHClient:
    dial = functools.partial(_dial, route, known_hosts.policy_for(route), jump)
    return Login(route, keyring, dial).open()


def _dial(
    route: Route, policy: Policy, jump: paramiko.Transport | None, offer: Offer
) -> paramiko.SSHClient:
    options: dict[str, object] = {
        "auth_strategy": offer,
        "transport_factory": functools.partial(_transport, policy),
        "banner_timeout": route.timeout,
        "auth_timeout": route.timeout,
    }
    connection = fabric.Connection(
        route.hostname,
        user=route.user,
        port=route.port,
        config=_blank_config(),
        gateway=False,
        connect_kwargs=dict(options, timeout=route.timeout),
    )
    client: paramiko.SSHClient = connection.client
    client.set_missing_host_key_policy(policy)
    began, proxy = time.monotonic(), None
    try:
        if route.proxy_command:
            proxy = connection.connect_kwargs["sock"] = Proxy(route.proxy_command)
        elif jump:
            connection.connect_kwargs["sock"] = jump.open_channel(
                "direct-tcpip", (route.hostname, route.port), ("", 0), timeout=route.timeout
            )
        connection.open()
    except BaseException as error:
        client.close()
        if proxy:
            proxy.close()
        if isinstance(error, OSError | EOFError | paramiko.SSHException):
            raise BadInput(_unreachable(route, error, time.monotonic() - began)) from error
        raise
    silence = SILENT_TIMEOUTS * route.timeout
    threading.Thread(target=_watch, args=(connection.transport, silence), daemon=True).start()
    return client


def _transport(policy: Policy, sock: Any, **options: Any) -> paramiko.Transport:
    if isinstance(sock, socket.socket) and not isinstance(sock, Proxy):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # else 40 ms a command
    transport = paramiko.Transport(sock, **options)
    # Ask for a kind of key that is on file, or a known host would look changed.
    security = transport.get_security_options()
    security.key_types = sorted(security.key_types, key=policy.knows_algorithm, reverse=True)
    return transport


def _watch(transport: paramiko.Transport, silence: float) -> None:
    """paramiko's own keepalive waits for no answer, so a dead host would hang every read."""
    while transport.is_active():
        time.sleep(KEEPALIVE_SECONDS)
        alarm = threading.Timer(silence, transport.close)
        alarm.daemon = True
        alarm.start()
        try:
            transport.global_request("keepalive@openssh.com", wait=True)
        except (OSError, EOFError, paramiko.SSHException):
            transport.close()
        alarm.cancel()


def _unreachable(route: Route, error: Exception, waited: float) -> Problem:
    if isinstance(error, socket.gaierror):
        return Problem("its name does not resolve", "Correct the name, or add it to ~/.ssh/config.")
    if isinstance(error, paramiko.ChannelException):
        detail = "the jump host cannot reach it"
    elif isinstance(error, paramiko.ssh_exception.NoValidConnectionsError):
        detail = str(next(iter(error.errors.values())).strerror).lower()  # type: ignore[attr-defined]
    elif isinstance(error, TimeoutError) or waited >= route.timeout:
        detail = f"no answer in {route.timeout:g} s"
    else:
        detail = str(error) or "the connection closed"
    if route.proxy_command:
        cause = f"is unreachable through its ProxyCommand: {detail}"
        return Problem(cause, f"Try `{route.proxy_command}` by hand, or mend ~/.ssh/config.")
    return Problem(
        f"SSH on port {route.port} is unreachable: {detail}",
        "Check that the host is on and sshd runs, or set `ssh.port` or `ssh.jump`.",
    )
