"""An SSH server that takes a password, which a real sshd would check against real accounts."""

import socket
import threading
from contextlib import suppress

import paramiko
from paramiko.common import AUTH_FAILED, AUTH_PARTIALLY_SUCCESSFUL, AUTH_SUCCESSFUL

from provision.spec import Node
from tests.support.sshd import LOOPBACK, Site, node


class PasswordServer:
    def __init__(
        self,
        site: Site,
        password: str,
        method: str = "password",
        *,
        known: bool = True,
        key_first: bool = False,
        second_question: str = "",
    ) -> None:
        self.password, self.method = password, method
        self.key_first, self.second_question = key_first, second_question
        self.heard: list[str] = []
        self.transports: list[paramiko.Transport] = []
        self._key = paramiko.ECDSAKey.generate()
        self._listener = socket.create_server((LOOPBACK, 0))
        self.port = self._listener.getsockname()[1]
        if known:
            with site.known_hosts.open("a") as file:
                name = f"[{LOOPBACK}]:{self.port}"
                file.write(f"{name} {self._key.get_name()} {self._key.get_base64()}\n")
        threading.Thread(target=self._serve, daemon=True).start()

    def node(self, **ssh: object) -> Node:
        return node(LOOPBACK, f"gpu{self.port}", port=self.port, user="ada", **ssh)

    def _serve(self) -> None:
        with suppress(OSError):
            while True:
                transport = paramiko.Transport(self._listener.accept()[0])
                transport.add_server_key(self._key)
                self.transports.append(transport)
                transport.start_server(threading.Event(), _Door(self))

    def stop(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for transport in self.transports:
            transport.close()


class _Door(paramiko.ServerInterface):
    def __init__(self, server: PasswordServer) -> None:
        self._server, self._wants_key = server, server.key_first

    def get_allowed_auths(self, username: str) -> str:
        return "publickey" if self._wants_key else self._server.method

    def check_auth_publickey(self, username: str, key: paramiko.PKey) -> int:
        self._wants_key = False
        return AUTH_PARTIALLY_SUCCESSFUL if self._server.key_first else AUTH_FAILED

    def check_auth_password(self, username: str, password: str) -> int:
        self._server.heard.append(password)
        is_right = password == self._server.password and not self._wants_key
        return AUTH_SUCCESSFUL if is_right else AUTH_FAILED

    def check_auth_interactive(self, username: str, submethods: str) -> paramiko.InteractiveQuery:
        return paramiko.InteractiveQuery("", "", ("Password: ", False))

    def check_auth_interactive_response(
        self, responses: list[str]
    ) -> int | paramiko.InteractiveQuery:
        verdict = self.check_auth_password("", responses[0])
        if self._server.second_question:
            return paramiko.InteractiveQuery("", "", (self._server.second_question, False))
        return verdict
