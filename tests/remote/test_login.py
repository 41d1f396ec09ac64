import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

from tests.remote.dialling import port_reached, refusal
from tests.support.sshd import Site, make_key, node, public_half

AddKey = Callable[[Path], object]


def lock(key: Path) -> None:
    subprocess.run(
        ["ssh-keygen", "-qp", "-a", "1", "-P", "", "-N", "sesame", "-f", key], check=True
    )


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "rsa"])
def test_a_key_of_each_kind_serves_by_name_and_by_default(site: Site, kind: str) -> None:
    server, key = site.serve(), make_key(site.ssh / f"id_{kind}", kind)
    server.authorized_keys.write_text(public_half(key))
    assert port_reached(server.node(key=key)) == server.port
    assert port_reached(server.node(key=None)) == server.port


def test_the_agent(site: Site, add_to_agent: AddKey) -> None:
    server = site.serve()
    add_to_agent(site.key)
    assert port_reached(server.node(key=None)) == server.port


def test_an_agent_that_has_gone_is_passed_over(site: Site, monkeypatch: pytest.MonkeyPatch) -> None:
    server = site.serve()
    monkeypatch.setenv("SSH_AUTH_SOCK", str(site.home / "gone"))
    site.key.rename(site.ssh / "id_ed25519")
    assert port_reached(server.node(key=None)) == server.port


def test_a_key_with_a_passphrase_points_to_the_agent(site: Site) -> None:
    lock(site.key)
    problem = refusal(site.serve().node())
    assert "has a passphrase" in problem.cause
    assert f"ssh-add {site.key}" in problem.fix


def test_a_locked_key_is_found_in_a_crowded_agent(site: Site, add_to_agent: AddKey) -> None:
    server = site.serve("MaxAuthTries 2")
    for number in range(3):
        add_to_agent(make_key(site.ssh / f"other{number}"))
    add_to_agent(site.key)
    lock(site.key)
    assert port_reached(server.node()) == server.port


def test_identities_only_keeps_the_agents_other_keys_back(site: Site, add_to_agent: AddKey) -> None:
    server, other = site.serve(), make_key(site.ssh / "other")
    server.authorized_keys.write_text(public_half(other))
    add_to_agent(other)
    site.configure(site.alias("open", server), site.alias("strict", server, "IdentitiesOnly yes"))
    assert port_reached(node("open")) == server.port
    assert "refused every key" in refusal(node("strict")).cause


def test_a_refused_key(site: Site) -> None:
    problem = refusal(site.serve().node(key=make_key(site.ssh / "other")))
    assert "refused every key" in problem.cause
    assert "ssh-copy-id" in problem.fix


def test_no_key_at_all(site: Site) -> None:
    assert "ssh-copy-id" in refusal(site.serve().node(key=None)).fix


def test_a_key_that_does_not_exist(site: Site) -> None:
    assert "does not exist" in refusal(site.serve().node(key=site.ssh / "typo")).cause


def test_the_public_half_given_as_the_key(site: Site) -> None:
    assert "no private key" in refusal(site.serve().node(key=Path(f"{site.key}.pub"))).cause


@pytest.mark.parametrize("form", ["PEM", "PKCS8"])
def test_older_forms_of_key_file(site: Site, form: str) -> None:
    server, key = site.serve(), make_key(site.ssh / "cloud.pem", "ecdsa")
    subprocess.run(["ssh-keygen", "-qp", "-m", form, "-P", "", "-N", "", "-f", key], check=True)
    server.authorized_keys.write_text(public_half(key))
    assert port_reached(server.node(key=key)) == server.port
