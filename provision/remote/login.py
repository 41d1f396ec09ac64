"""How a login gets in: keys that are at hand, then keys with a passphrase, then a password.

Each try has a connection of its own, so that no sshd is waiting while the user types.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import paramiko

from provision.errors import BadInput, Problem
from provision.remote.key_files import is_locked, load_key, public_half
from provision.remote.keyring import Keyring
from provision.remote.offer import PASSWORD_METHODS, Offer, Refused
from provision.remote.route import Route

DEFAULT_KEYS = ("id_ed25519", "id_ecdsa", "id_rsa")
_AUTHORISE = "Authorise your key with `ssh-copy-id`, or set `ssh.user`, `ssh.key`."


class Login:
    def __init__(
        self, route: Route, keyring: Keyring, dial: Callable[[Offer], paramiko.SSHClient]
    ) -> None:
        self._route, self._keyring, self._dial = route, keyring, dial
        self._client: paramiko.SSHClient | None = None
        self._methods: set[str] = set()
        self._first_factor: list[paramiko.PKey] = []
        self._locked: list[Path] = []
        self._unusable: list[Path] = []
        if route.key and not route.key.is_file():
            fix = "Correct `ssh.key`, or leave it out to use ~/.ssh/config and the agent."
            raise BadInput(Problem(f"the key {route.key} does not exist", fix))

    def open(self) -> paramiko.SSHClient:
        with ExitStack() as agent:
            is_in = self._try(Offer(self._route.user, self._keys_at_hand(agent)))
            if not is_in and self._keyring.can_ask:
                # sshd hangs up on too many keys, before it has said what else it takes.
                is_in = not self._methods and self._try(Offer(self._route.user))
                is_in = is_in or self._by_passphrase() or self._by_password()
        if not self._client:
            raise BadInput(self._refusal())
        return self._client

    def _try(self, offer: Offer) -> bool:
        try:
            self._client = self._dial(offer)
        except Refused:
            self._methods = offer.methods or self._methods
            if offer.first_factor:
                self._first_factor = [offer.first_factor]
            return False
        return True

    def _keys_at_hand(self, stack: ExitStack) -> Iterator[paramiko.PKey]:
        """Named keys, then the agent's, then the default ones."""
        route = self._route
        named = [*filter(None, [route.key]), *route.identity_files]
        yield from self._from_files(named)
        held = stack.enter_context(closing(paramiko.Agent())).get_keys()
        wanted = {blob for path in named for blob in public_half(path)}
        # sshd allows six tries, so a named key that waits in the agent goes first.
        for key in sorted(held, key=lambda key: key.get_base64() not in wanted):
            if key.get_base64() in wanted or not (route.identities_only and named):
                yield key
        if not named:
            yield from self._from_files([Path.home() / ".ssh" / name for name in DEFAULT_KEYS])
        offered = {key.get_base64() for key in held}
        self._locked = [path for path in self._locked if offered.isdisjoint(public_half(path))]

    def _from_files(self, paths: list[Path]) -> Iterator[paramiko.PKey]:
        for path in filter(Path.is_file, dict.fromkeys(paths)):
            if key := self._keyring.keys.get(path) or load_key(path):
                yield key
            else:
                (self._locked if is_locked(path) else self._unusable).append(path)

    def _by_passphrase(self) -> bool:
        for path in list(self._locked):
            if "publickey" in self._methods and not self._first_factor and self._unlock(path):
                self._locked.remove(path)
                if self._try(Offer(self._route.user, [self._keyring.keys[path]])):
                    return True
        return False

    def _unlock(self, path: Path) -> bool:
        keys = self._keyring.keys

        def attempt(passphrase: str) -> bool:
            if path not in keys and (key := load_key(path, passphrase)):
                keys[path] = key
            return path in keys

        return self._keyring.settle(path, "", f"Passphrase for {path} (Enter skips it): ", attempt)

    def _by_password(self) -> bool:
        route = self._route
        known = self._keyring.passwords[route.user]

        def attempt(password: str) -> bool:
            if is_in := self._try(Offer(route.user, self._first_factor, password)):
                known[route.key_name] = password
            return is_in

        # A jump host often has accounts of its own, so behind it its password is only a guess.
        way = route.jump.key_name if route.jump else None
        own = known.get(route.key_name) or known.get(way or "")
        return bool(PASSWORD_METHODS & self._methods) and self._keyring.settle(
            ("login", route.user, way),
            route.key_name,
            f"Password for {route.user}@{route.key_name}: ",
            attempt,
            guesses=[own] if own else [],
        )

    def _refusal(self) -> Problem:
        user, can_ask = self._route.user, self._keyring.can_ask
        takes_password = bool(PASSWORD_METHODS & self._methods)
        cause = f"sshd refused every key offered for the user {user}"
        if self._first_factor:
            cause = f"sshd wants a password besides the key of the user {user}"
        if takes_password and can_ask:
            fix = "Check `ssh.user` and the password, or authorise your key with `ssh-copy-id`."
            return Problem(f"{cause}, and no password was accepted", fix)
        if self._first_factor:
            return Problem(f"{cause}, and there is no terminal", "Run this on a terminal.")
        if self._locked:
            path = self._locked[0]
            why = "that was not given" if can_ask else "but there is no terminal to ask for it on"
            return Problem(
                f"{cause}, and {path} has a passphrase {why}",
                f"Run `ssh-add {path}`, or set `ssh.key` to another key.",
            )
        if self._unusable:
            cause = f"{cause}, and {self._unusable[0]} is no private key that can be read"
            return Problem(cause, "Set `ssh.key` to another key.")
        if takes_password:
            cause = f"{cause}, and there is no terminal to ask for a password on"
            return Problem(cause, f"{_AUTHORISE} Or run this on a terminal.")
        return Problem(cause, _AUTHORISE)
