"""python -m benchmarks.replayed_hosts FOLDER COUNT: SSH servers that replay a bare host's answers.

Each host has a loopback address and a host key of its own. Nothing that a client sends is run.
It prints a line when all listen, and ends with its standard input.
"""

import base64
import hmac
import io
import json
import os
import selectors
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import paramiko
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from benchmarks.replayed_answers import engine_answer, script_answer
from provision.remote.limits import allow_connections
from provision.remote.process import BEGIN


def name_of(number):
    return f"gpu{number + 1:04}"


def address_of(number):
    return f"127.0.{1 + number // 250}.{1 + number % 250}"


class ReplayedHost(paramiko.ServerInterface):
    def __init__(self, number, admitted):
        self.name, self.address, self._admitted = name_of(number), address_of(number), admitted
        self.key = paramiko.Ed25519Key.from_private_key(io.StringIO(_new_key()))
        self.listener = socket.create_server((self.address, 0))
        self.port = self.listener.getsockname()[1]

    @property
    def config_section(self):
        return f"Host {self.name}\n  HostName {self.address}\n  Port {self.port}\n"

    @property
    def known_hosts_line(self):
        """Hashed, as Debian and Ubuntu write it."""
        salt = os.urandom(20)
        digest = hmac.digest(salt, f"[{self.address}]:{self.port}".encode(), "sha1")
        name = "|".join(base64.b64encode(part).decode() for part in (salt, digest))
        return f"|1|{name} {self.key.get_name()} {self.key.get_base64()}\n"

    def accept(self):
        sock, _ = self.listener.accept()
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        transport = paramiko.Transport(sock)
        sock.settimeout(60)  # else each connection wakes ten times a second
        transport.add_server_key(self.key)
        transport.start_server(threading.Event(), self)

    def get_allowed_auths(self, username):
        return "publickey"

    def check_auth_publickey(self, username, key):
        return paramiko.AUTH_SUCCESSFUL if key == self._admitted else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        is_session = kind == "session"
        return paramiko.OPEN_SUCCEEDED if is_session else paramiko.OPEN_FAILED_UNKNOWN_CHANNEL_TYPE

    def check_channel_exec_request(self, channel, command):
        threading.Thread(target=self._reply, args=(channel, command.decode()), daemon=True).start()
        return True

    def _reply(self, channel, script):
        with suppress(OSError, EOFError):
            channel.sendall(f"{BEGIN}\n".encode())
            if "dial-stdio" in script:
                self._be_engine(channel)
            elif (answer := script_answer(self.address, script)) is not None:
                channel.sendall(answer.encode())
                channel.send_exit_status(0)
            else:
                channel.sendall_stderr(b"there is no answer to replay for this script\n")
                channel.send_exit_status(1)
            # Closing is left to the client, as it could overtake paramiko's reply to the request.
            channel.shutdown_write()

    def _be_engine(self, channel):
        requests = channel.makefile("rb")
        while line := requests.readline():
            while requests.readline().strip():
                pass
            status, answer = engine_answer(self.name, urlsplit(line.split()[1].decode()).path)
            body = json.dumps(answer)
            headers = f"Content-Type: application/json\r\nContent-Length: {len(body)}"
            channel.sendall(f"HTTP/1.1 {status} Replayed\r\n{headers}\r\n\r\n{body}".encode())


def _new_key():
    form = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH
    return Ed25519PrivateKey.generate().private_bytes(*form, serialization.NoEncryption()).decode()


def serve(folder, count):
    """Writes the operator's key, `config` and `known_hosts` into the folder."""
    allow_connections(2 * count)
    (folder / "id_ed25519").write_text(_new_key())
    admitted = paramiko.PKey.from_path(folder / "id_ed25519")
    hosts = [ReplayedHost(number, admitted) for number in range(count)]
    (folder / "config").write_text("".join(host.config_section for host in hosts))
    (folder / "known_hosts").write_text("".join(host.known_hosts_line for host in hosts))
    selector = selectors.DefaultSelector()
    selector.register(sys.stdin, selectors.EVENT_READ, sys.exit)
    for host in hosts:
        selector.register(host.listener, selectors.EVENT_READ, host.accept)
    print("listening", flush=True)
    while True:
        for ready, _ in selector.select():
            ready.data()


if __name__ == "__main__":
    serve(Path(sys.argv[1]), int(sys.argv[2]))
