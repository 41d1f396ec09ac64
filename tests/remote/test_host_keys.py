import subprocess
from collections.abc import Sequence

import pytest

from provision.errors import BadInput
from provision.remote import Fleet, UnknownKey
from tests.remote.dialling import port_reached, refusal
from tests.support.sshd import LOOPBACK, Site, make_key, node, public_half


def yes(keys: Sequence[UnknownKey]) -> bool:
    return True


def test_an_unknown_key_is_shown_and_refused_before_any_login(site: Site) -> None:
    server = site.serve(known=False)
    fingerprint = subprocess.check_output(["ssh-keygen", "-lf", server.host_key], text=True)
    for trust in (None, lambda keys: False):
        problem = refusal(server.node(), trust)
        assert fingerprint.split()[1] in problem.cause
        assert "--accept-host-keys" in problem.fix
    assert server.logins == 0
    assert not site.known_hosts.exists()


def test_an_accepted_key_is_kept_on_a_line_of_its_own(site: Site) -> None:
    server = site.serve(known=False)
    site.known_hosts.write_text("# no newline")
    assert port_reached(server.node(), yes) == server.port
    assert site.known_hosts.read_text() == "# no newline\n" + server.known_hosts_line
    assert port_reached(server.node()) == server.port


def test_one_question_for_the_jump_host_and_one_for_all_behind_it(site: Site) -> None:
    gate, *servers = (site.serve(known=False) for _ in range(3))
    asked = []

    def trust(keys: Sequence[UnknownKey]) -> bool:
        asked.append({key.name for key in keys})
        return True

    with Fleet(trust) as fleet:
        jump = f"{LOOPBACK}:{gate.port}"
        fleet.connect(s.node(f"gpu{n}", jump=jump) for n, s in enumerate(servers)).or_raise()
    assert asked == [{gate.name}, {server.name for server in servers}]


def test_the_inventorys_file_stands_in_for_the_users(site: Site) -> None:
    server, own = site.serve(), site.home / "new" / "hosts"
    assert "not known" in refusal(server.node(known_hosts=own)).cause
    port_reached(server.node(known_hosts=own), yes)
    assert own.read_text() == server.known_hosts_line


def test_a_file_that_cannot_be_read(site: Site) -> None:
    problem = refusal(site.serve().node(known_hosts=site.ssh), yes)
    assert f"{site.ssh} cannot be read" in problem.cause


def test_a_file_that_cannot_be_written(site: Site) -> None:
    server = site.serve(known=False)
    site.known_hosts.symlink_to(site.home / "unmounted" / "known_hosts")
    with pytest.raises(BadInput, match="cannot be written"):
        port_reached(server.node(), yes)


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa"])
def test_a_changed_key_is_refused_whatever_the_user_says(site: Site, kind: str) -> None:
    server = site.serve(known=False)
    line = f"{server.name} {public_half(make_key(site.home / 'old', kind))}\n"
    site.known_hosts.write_text(line)
    problem = refusal(server.node(), yes)
    assert "has changed" in problem.cause
    assert f"ssh-keygen -R '{server.name}' -f {site.known_hosts}" in problem.fix
    assert (site.known_hosts.read_text(), server.logins) == (line, 0)


def test_hashed_names(site: Site) -> None:
    server = site.serve()
    subprocess.run(["ssh-keygen", "-Hf", site.known_hosts], check=True, capture_output=True)
    assert LOOPBACK not in site.known_hosts.read_text()
    assert port_reached(server.node()) == server.port


@pytest.mark.parametrize("kind", ["ecdsa", "rsa"])
def test_a_host_known_by_its_less_preferred_key(site: Site, kind: str) -> None:
    server = site.serve(f"HostKey {make_key(site.home / 'newer')}", kind=kind)
    assert port_reached(server.node()) == server.port


def test_a_revoked_key_is_refused_though_it_is_listed(site: Site) -> None:
    server = site.serve()
    site.known_hosts.write_text(
        f"{server.known_hosts_line}@revoked * {public_half(server.host_key)}"
    )
    assert "revoked" in refusal(server.node(), yes).cause


def test_patterns_negation_and_an_alias(site: Site) -> None:
    server = site.serve(known=False)
    site.known_hosts.write_text(f"junk\n|1|x y z\ngpu*,!gpu02 {public_half(server.host_key)}\n")
    site.configure(*(site.alias(n, server, f"HostKeyAlias {n}") for n in ("gpu01", "gpu02")))
    assert port_reached(node("gpu01")) == server.port
    assert "not known" in refusal(node("gpu02")).cause
