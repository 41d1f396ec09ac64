import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from provision.remote import Fleet, Host
from tests.support.sshd import Site, wait_for


@pytest.fixture
def site(
    tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Site]:
    site = Site(tmp_path_factory.mktemp("home"))
    monkeypatch.setenv("HOME", str(site.home))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    yield site
    for server in site.servers:
        server.stop()


@pytest.fixture
def host(site: Site) -> Iterator[Host]:
    with Fleet() as fleet:
        yield fleet.connect([site.serve().node()]).or_raise()["gpu01"]


@pytest.fixture
def add_to_agent(site: Site, monkeypatch: pytest.MonkeyPatch) -> Iterator[Callable[[Path], object]]:
    socket = site.home / "agent"
    agent = subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL)
    try:
        wait_for(socket.exists)
        monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
        yield lambda key: subprocess.run(["ssh-add", "-q", key], check=True)
    finally:
        agent.terminate()
        agent.wait()
