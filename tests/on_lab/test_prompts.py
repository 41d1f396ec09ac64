"""A login that has only a password, for real sshd and real sudo."""

import pytest

from tests.remote.keyboard import on_terminal
from tests.support.glmctl import eventually

pytestmark = [pytest.mark.lab, pytest.mark.timeout(300)]

USER, PASSWORD = "typist", "correct horse $7"
SETTINGS = "/etc/ssh/sshd_config.d/00-typist.conf"  # sshd keeps the first value that it reads
SUDOERS = f"/etc/sudoers.d/{USER}"
LISTENING = "grep -c 'Server listening on 0.0.0.0' /var/log/sshd.log"


def reload_sshd(host):
    before = int(host.run(LISTENING))
    host.run('kill -HUP "$(cat /run/sshd.pid)"')
    eventually(lambda: int(host.run(LISTENING)) > before)


@pytest.fixture(scope="module")
def hosts(lab):
    chosen = lab.hosts[:2]
    try:
        for host in chosen:
            host.run(
                f"set -e; useradd -m -s /bin/sh {USER}; echo '{USER}:{PASSWORD}' | chpasswd\n"
                f"echo '{USER} ALL=(ALL) ALL' >{SUDOERS}; chmod 440 {SUDOERS}\n"
                f"echo 'PasswordAuthentication yes' >{SETTINGS}"
            )
            reload_sshd(host)
        yield chosen
    finally:
        for host in chosen:
            host.run(f"rm -f {SETTINGS} {SUDOERS}; userdel -rf {USER}", check=False)
            reload_sshd(host)


@pytest.fixture
def inventory(lab, hosts, tmp_path, monkeypatch):
    """Writes one, for a user who has no keys of their own."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)

    def write(**ssh):
        ssh = {"user": USER, "known_hosts": lab.known_hosts, **ssh}
        return lab.inventory(tmp_path / "glmctl.yaml", hosts, ssh=ssh)

    return write


def asked_once(inventory, *words):
    screen = on_terminal(inventory, "-v", *words, typing=[PASSWORD + "\n"])
    assert (screen.code, len(screen.prompts)) == (0, 1), screen.text
    assert PASSWORD not in screen.text
    return screen


def test_one_password_serves_the_logins_and_sudo(inventory):
    assert asked_once(inventory(), "swarm", "up", "--dry-run").prompts[0].startswith("Password")


def test_one_password_serves_a_jump_host_and_the_hosts_behind_it(inventory, hosts):
    path = inventory(jump=f"{USER}@{hosts[0].address}")
    assert f": {USER}" in asked_once(path, "exec", "--on-host", "--", "id", "-un").text


def test_a_key_for_the_login_and_a_password_for_sudo(inventory, lab, hosts):
    for host in hosts:
        host.run(f"install -D -o {USER} -m 600 ~/.ssh/authorized_keys ~{USER}/.ssh/authorized_keys")
    path = inventory(key=lab.key)
    assert asked_once(path, "swarm", "up", "--dry-run").prompts[0].startswith("sudo")

    # There is no container, and only an engine that sudo has reached can say so.
    screen = on_terminal(path, "shell", typing=[PASSWORD + "\n"])
    assert len(screen.prompts) == 1, screen.text
    assert "No such container" in screen.text
    assert PASSWORD not in screen.text
