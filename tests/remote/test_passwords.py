from collections.abc import Callable, Iterator

import pytest

from provision.remote import Fleet, Keyring
from tests.remote.dialling import refusal
from tests.remote.keyboard import Typist
from tests.remote.password_server import PasswordServer
from tests.support.sshd import LOOPBACK, Site

Serve = Callable[..., PasswordServer]


@pytest.fixture
def serve(site: Site) -> Iterator[Serve]:
    servers: list[PasswordServer] = []

    def start(*args, **options):
        servers.append(PasswordServer(site, *args, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


def reached(typist: Typist, servers: list[PasswordServer], **ssh: object) -> int:
    with Fleet(typist) as fleet:
        return len(fleet.connect(server.node(**ssh) for server in servers).values)


@pytest.mark.parametrize("method", ["password", "keyboard-interactive"])
def test_a_typo_reaches_one_host_and_the_answer_serves_every_fleet(
    serve: Serve, method: str
) -> None:
    servers, typist = [serve("right", method) for _ in range(3)], Typist("typo", "right")
    assert [reached(typist, servers) for _ in range(2)] == [3, 3]
    assert len(typist.questions) == 2
    assert sorted(s.heard for s in servers) == [["right"] * 2] * 2 + [["typo", "right", "right"]]


def test_three_wrong_answers_end_it_for_all(serve: Serve) -> None:
    servers = [serve("right") for _ in range(3)]
    with Fleet(Typist("a", "b", "c")) as fleet:
        (problem,) = fleet.connect(server.node() for server in servers).problems
    assert "no password was accepted" in problem.cause
    assert sorted(server.heard for server in servers) == [[], [], ["a", "b", "c"]]


def test_only_a_host_with_another_password_asks_again(serve: Serve) -> None:
    first, same, other, typist = serve("one"), serve("one"), serve("two"), Typist("one", "two")
    assert (reached(typist, [first]), reached(typist, [same]), reached(typist, [other])) == (1,) * 3
    assert str(other.port) in typist.questions[1]


def test_a_password_behind_a_jump_host(site: Site, serve: Serve) -> None:
    jump, typist = f"{LOOPBACK}:{site.serve().port}", Typist("right")
    assert reached(typist, [serve("right"), serve("right")], jump=jump, key=site.key) == 2


def test_a_key_and_then_a_password(site: Site, serve: Serve) -> None:
    assert reached(Typist("right"), [serve("right", key_first=True)], key=site.key) == 1


def test_an_unknown_host_gets_no_password(serve: Serve) -> None:
    typist, stranger = Typist("right"), serve("right", known=False)
    assert reached(typist, [serve("right")]) == 1
    assert "not known" in refusal(stranger.node(), typist).cause
    assert stranger.heard == []


def test_a_second_question_is_not_answered_with_the_password(serve: Serve) -> None:
    server = serve("right", "keyboard-interactive", second_question="Verification code: ")
    assert "Verification code" in refusal(server.node(), Typist("right")).cause
    assert server.heard == ["right"]


def test_without_a_terminal(serve: Serve) -> None:
    problem = refusal(serve("right").node())
    assert "no terminal" in problem.cause
    assert "ssh-copy-id" in problem.fix


def test_an_answer_outlives_a_host_that_fails_before_judging_it() -> None:
    keyring = Typist("right").keyring

    def dies(answer: str) -> bool:
        raise ConnectionError

    with pytest.raises(ConnectionError):
        keyring.settle("login", "a", "?", dies)
    assert keyring.settle("login", "b", "?", "right".__eq__)


def test_a_wrong_guess_is_tried_at_one_place() -> None:
    keyring, heard = Keyring(lambda question: "right"), []

    def attempt(answer: str) -> bool:
        heard.append(answer)
        return answer == "right"

    assert all(keyring.settle("sudo", place, "?", attempt, ["guess"]) for place in "ab")
    assert heard == ["guess", "right", "right"]
