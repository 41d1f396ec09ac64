"""A conversation with the node program on a host that can see the records."""

import getpass
import io
import json
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from provision.cluster.accounts import Account, login_account
from provision.cluster.node_program import node_command, node_failure
from provision.errors import BadInput, GlmctlError, Problem
from provision.remote import Fleet, Host, merged, problems_of
from provision.runs.run import Run, pick_run
from provision.spec import Inventory

log = logging.getLogger(__name__)

SUPERVISOR_SECONDS = 15


class Desk:
    def __init__(self, host: Host, inventory: Inventory) -> None:
        self.host, self._inventory = host, inventory
        self._container = inventory.container_name(host.node)
        self.user, self.operator = host.user, getpass.getuser()
        self._process = host.start(node_command(self._container, "serve"))
        self._answers = io.BufferedReader(self._process)
        greeting = self._answer()
        self.has_records: bool = greeting["has_records"]
        self.roster: Mapping[str, Any] = greeting["roster"]
        self.image: str = greeting["image"]
        self.members = {member["host"]: member for member in self.roster["members"]}

    @cached_property
    def account(self) -> Account:
        return login_account(self._inventory, self.host)

    def member(self, host: str) -> dict[str, Any]:
        return {key: self.members[host][key] for key in ("host", "container", "address", "slots")}

    def owns(self, run: Run) -> bool:
        return run.belongs_to(self.user, self.operator)

    def runs(self) -> list[Run]:
        return [Run.from_record(record) for record in self.ask("list")["runs"]]

    def pick(self, wanted: str | None) -> Run:
        return pick_run(self.runs(), wanted, self.user, self.operator)

    def request(self, run: Run) -> dict[str, Any]:
        return self.ask("request", run=run.id)

    def probe(self, line: str, place: Mapping[str, Any], env: Mapping[str, str]) -> tuple[int, str]:
        """The exit code and output of a shell line, run as a job with this `workdir` would be."""
        answer = self.ask(
            "probe", line=line, place=dict(place), env=dict(env), account=self.account
        )
        return answer["code"], answer["output"]

    def resume(self, run: Run, secrets: Mapping[str, str], restarts: int | None) -> Run:
        answer = self.ask(
            "resume",
            run=run.id,
            user=self.user,
            desk=self.member(self.host.name),
            secrets=dict(secrets),
            restarts=restarts,
        )
        if "refusal" in answer:
            raise BadInput(Problem(answer["refusal"], "`glmctl runs` shows how it stands.", run.id))
        return Run.from_record(answer)

    def log_size(self, run: Run) -> int:
        size = 0
        while data := self.read(run, size, wait=0)[1]:
            size += len(data)
        return size

    def ask_to_stop(self, run: Run) -> None:
        self.ask("stop", run=run.id, user=self.user)

    def read(self, run: Run, offset: int | None, wait: float) -> tuple[Run, bytes]:
        """How the run stands, and its output past `offset` unless that is None."""
        answer = self.ask("read", run=run.id, offset=offset, wait=wait)
        return Run.from_record(answer["run"]), bytes.fromhex(answer["data"])

    def follow(
        self, run: Run, output: Callable[[bytes], object], to_the_end: bool = True, offset: int = 0
    ) -> Run:
        began, told, warned = time.monotonic(), None, None
        while True:
            run, data = self.read(run, offset, wait=1 if to_the_end else 0)
            offset += len(data)
            if to_the_end and run.warning != warned:
                log.warning("%s: %s", run.id, warned := run.warning)
            if data:
                output(data)
            elif run.is_over or not to_the_end:
                return run
            reason = run.reason if run.state == "queued" else None
            if run.is_unseen and time.monotonic() - began > SUPERVISOR_SECONDS:
                reason = "the supervisor does not answer; see `glmctl swarm status`"
            if reason and reason != told:
                log.info("%s is queued: %s", run.id, told := reason)

    def ask(self, call: str, **arguments: object) -> dict[str, Any]:
        try:
            self._process.sendall(json.dumps({"call": call, **arguments}).encode() + b"\n")
            answer = self._answer()
        except (OSError, GlmctlError) as error:
            cause = problems_of(error, self.host.name)[0].cause
            fix = "Runs do not depend on this connection. `glmctl runs` shows how they stand."
            raise GlmctlError(Problem(cause, fix, self.host.name)) from error
        if "error" in answer:
            fix = "Make room, or mend the permissions. On NFS, set `container.user: login`."
            cause = f"the run records cannot be used: {answer['error']}"
            raise GlmctlError(Problem(cause, fix, self.host.name))
        return answer

    def _answer(self) -> dict[str, Any]:
        line = self._answers.readline()
        if not line.startswith(b"{"):
            raise BadInput(node_failure(self._container, self._process.finish()))
        return dict(json.loads(line.decode(errors="replace")))

    def close(self) -> None:
        self._process.close()


@contextmanager
def open_desk(inventory: Inventory, fleet: Fleet) -> Iterator[Desk]:
    """On the first host that answers and has the records: usually one connection in all."""
    problems: list[Problem] = []
    for nodes in (inventory.nodes[:1], inventory.nodes[1:]):
        connected = fleet.connect(nodes)
        problems += (problem for found in connected.failures.values() for problem in found)
        for name, host in connected.values.items():
            try:
                desk = Desk(host, inventory)
            except Exception as error:
                problems += problems_of(error, name)
                continue
            try:
                if desk.has_records:
                    yield desk
                    return
            finally:
                desk.close()
    none = Problem("no host holds the run records", "Run `glmctl swarm up`.")
    raise BadInput(*merged(problems) or [none])
