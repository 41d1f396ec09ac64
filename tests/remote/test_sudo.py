"""Against a stand-in for sudo, which prompts and reads as `sudo -S` does."""

import logging
from pathlib import Path

import pytest

from provision.errors import BadInput
from provision.remote import Fleet, Result, engine_problem, fan_out, root_script
from provision.spec import Node
from tests.remote.keyboard import Typist
from tests.support.sshd import Site

SUDO = """#!/bin/sh
while :; do
    case $1 in -n) never=1;; -S|-k) ;; -p) shift; prompt=$1;; *) break;; esac; shift
done
if [ -s ~/password ]; then
    [ "$never" ] && { echo 'sudo: a password is required' >&2; exit 1; }
    echo 'sudo: unable to resolve host' >&2
    while :; do
        printf %s "$prompt" >&2
        IFS= read -r typed || exit 1
        printf '%s\\n' "$typed" >>~/heard
        [ "$typed" = "$(cat ~/password)" ] && break
        echo 'Sorry, try again.' >&2
    done
    [ -e ~/barred ] && { echo 'ada is not in the sudoers file.' >&2; exit 1; }
fi
AS_USER=0 exec "$@"
"""
PASSWORD = "it's a $ecret\\"
COPY = root_script("$sudo id -u; echo said >&2; cat")
COPIED = Result(0, b"0\none\ntwo\n", "said\n")


def sudo_host(site: Site, password: str = PASSWORD) -> tuple[Node, Path]:
    """And its home folder."""
    tools = site.home / "bin"
    tools.mkdir(exist_ok=True)
    for name, text in {"sudo": SUDO, "id": "#!/bin/sh\necho ${AS_USER:-1000}\n"}.items():
        (tools / name).write_text(text)
        (tools / name).chmod(0o755)
    command = f'echo >>~/channels; PATH={tools}:$PATH; eval "$SSH_ORIGINAL_COMMAND"'
    server = site.serve(f"ForceCommand {command}")
    home = server.host_key.parent
    (home / "password").write_text(password)
    (home / "heard").touch()
    return server.node(f"gpu{len(site.servers)}"), home


def test_one_answer_for_all_and_the_input_is_never_taken_for_it(
    site: Site, caplog: pytest.LogCaptureFixture
) -> None:
    caplog.set_level(logging.DEBUG)
    hosts = [sudo_host(site), sudo_host(site), sudo_host(site, password="")]
    with Fleet(Typist("typo", PASSWORD)) as fleet:
        connected = fleet.connect(node for node, _ in hosts).or_raise()
        for _ in range(2):
            results = fan_out(connected, lambda host: host.run(COPY, [b"one\ntwo\n"])).or_raise()
            assert list(results.values()) == [COPIED] * 3
    heard = sorted((home / "heard").read_text().splitlines() for _, home in hosts)
    assert heard == [[], [PASSWORD] * 2, ["typo", PASSWORD, PASSWORD]]
    assert (hosts[2][1] / "channels").read_text() == "\n" * 2
    assert "ecret" not in caplog.text


def test_the_logins_password_is_tried_first_and_sent_only_to_a_prompt(site: Site) -> None:
    (node, home), typist = sudo_host(site), Typist()
    with Fleet(typist) as fleet:
        host = fleet.connect([node]).or_raise()[node.name]
        typist.keyring.passwords[host.user][site.servers[0].name] = PASSWORD
        assert host.run(COPY, [b"one\ntwo\n"]) == COPIED
        (home / "password").write_text("")
        assert host.run(COPY, [b"one\ntwo\n"]) == COPIED


def test_a_terminal_does_not_echo_it(site: Site) -> None:
    node, _ = sudo_host(site)
    with Fleet(Typist(PASSWORD)) as fleet:
        host = fleet.connect([node]).or_raise()[node.name]
        process = host.start(root_script("read line; echo got $line"), terminal=("xterm", 80, 24))
        process.sendall(b"typed\n")
        assert process.finish() == Result(0, b"got typed\r\n", "")


def test_refusals(site: Site) -> None:
    node, home = sudo_host(site)
    (home / "barred").touch()
    for answers, cause in (("abc", "no sudo password"), ([PASSWORD], "not in the sudoers")):
        with Fleet(Typist(*answers)) as fleet, pytest.raises(BadInput, match=cause):
            fleet.connect([node]).or_raise()[node.name].run(COPY)
    with Fleet() as fleet:
        result = fleet.connect([node]).or_raise()[node.name].run(root_script("$sudo true"))
    assert "no terminal" in engine_problem(result).cause
