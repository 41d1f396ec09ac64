import subprocess
import sys
from pathlib import Path

import pytest

from provision.cluster import lock
from provision.errors import BadInput
from provision.remote import Host
from tests.support.sshd import Site

HOLDER = """
import sys
from pathlib import Path
from provision.cluster import lock
from provision.remote import Fleet
from tests.support.sshd import node

lock.FOLDER = sys.argv[1]
with Fleet() as fleet:
    hosts = fleet.connect([node(port=int(sys.argv[2]), key=Path(sys.argv[3]))]).or_raise()
    with lock.locked(hosts):
        print("held", flush=True)
        sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def own_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(lock, "FOLDER", str(tmp_path / "lock"))


def is_free(host: Host, wait: int) -> bool:
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lock, "WAIT_SECONDS", wait)
        try:
            with lock.locked({host.name: host}):
                return True
        except BadInput as error:
            assert "gpu01: another glmctl" in str(error)
            return False


def test_a_second_holder_is_refused_until_the_first_is_done(host: Host) -> None:
    with lock.locked({host.name: host}):
        assert not is_free(host, wait=0)
    assert is_free(host, wait=20)


def test_a_refusal_on_one_host_frees_the_others(
    host: Host, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(lock, "WAIT_SECONDS", 0)
    with pytest.raises(BadInput, match=r"b: .*listed twice"), lock.locked({"a": host, "b": host}):
        pass
    assert is_free(host, wait=20)


def test_a_killed_holder_frees_it(site: Site, host: Host, pytestconfig: pytest.Config) -> None:
    command = [sys.executable, "-c", HOLDER, lock.FOLDER, str(site.servers[0].port), str(site.key)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=pytestconfig.rootpath) as holder:
        assert holder.stdout and holder.stdout.readline() == b"held\n"
        assert not is_free(host, wait=0)
        holder.kill()
    assert is_free(host, wait=20)
