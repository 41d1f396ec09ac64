"""`cp` and `forward` as a login that needs sudo, through a jump host."""

import os
import shutil
import signal
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.glmctl import eventually

pytestmark = pytest.mark.lab

DATA = os.urandom(3_000_000)


@pytest.fixture(scope="module", autouse=True)
def up(glmctl, lab):
    lab.hosts[0].run("install -d -o ops /shared/mine")
    known_hosts = shutil.copy(lab.known_hosts, glmctl.path.parent)
    jump = f"guest@{lab.hosts[3].address}"
    glmctl.describe(
        2,
        ssh={"user": "ops", "key": lab.key, "known_hosts": known_hosts, "jump": jump},
        container={"user": "login", "memlock": "8mb", "workdir": "/work"},
        mounts=["/shared/mine:/work"],
    ).up("--accept-host-keys")


def test_a_folder_goes_to_one_shared_disk_and_comes_back(glmctl):
    here, first = glmctl.path.parent, glmctl.hosts[0]
    (here / "tree").mkdir()
    (here / "tree/model").write_bytes(DATA)
    (here / "tree/run.sh").touch(0o755)
    glmctl("cp", "tree", ":sent")
    assert first.run("cd /shared/mine/sent; stat -c '%n %U' $(ls -A)").splitlines() == [
        "model ops",
        "run.sh ops",
    ]
    glmctl("cp", f"{first.address}:sent", ".")
    assert (here / "sent/model").read_bytes() == DATA
    assert os.access(here / "sent/run.sh", os.X_OK)


def test_each_host_has_its_own_folder(glmctl):
    glmctl("cp", ":/etc/hostname", "names")
    for host in glmctl.hosts:
        copy = glmctl.path.parent / "names" / host.address / "hostname"
        assert copy.read_text().strip() == glmctl.container(host)


def test_it_has_only_the_logins_rights(glmctl):
    refused = glmctl("cp", "tree", f"{glmctl.hosts[0].address}:/etc", code=2)
    assert "cannot be written by this user" in refused.stderr


def test_forward_carries_many_connections_and_leaves_nothing(glmctl):
    host = glmctl.hosts[1]
    relays = "pgrep -cf 'node[.]pyz relay'"
    with glmctl.start("forward", "0:6006", host.address) as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:"), process.stderr.read()
            server = "python3 -m http.server --bind 127.0.0.1 6006"
            host.run(f"docker exec -d -w /etc {glmctl.container(host)} {server}")
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

            def get(_=None):
                try:
                    with opener.open(url + "hostname", timeout=60) as answer:
                        return answer.read().decode().strip()
                except OSError:
                    return None

            eventually(get, 30)
            with ThreadPoolExecutor(15) as pool:
                assert list(pool.map(get, range(15))) == [glmctl.container(host)] * 15
            assert host.run(relays) == "1"
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
            assert "nothing listens on port 6006" in process.stderr.read()
        finally:
            process.kill()
    eventually(lambda: host.run(relays, check=False) == "0", 30)
