"""Each fault gets one message with its host, cause and fix, and nothing is changed."""

from ipaddress import ip_network

import pytest

from tests.support.faults import while_

pytestmark = pytest.mark.lab

TRACES = "docker info -f '{{.Swarm.LocalNodeState}}'; docker ps -aq; docker volume ls -q"


def refusal(glmctl, *words):
    told = glmctl("swarm", "up", *words, code=2).stderr
    assert told.count("error:") == 1, told
    assert glmctl.hosts[0].run(TRACES) == "inactive"
    return told


def test_an_unreachable_host(glmctl, lab):
    first, host = lab.hosts[:2]
    glmctl.describe(2, nodes=[first.address, {"host": host.address, "ssh": {"timeout": 2}}])
    with while_(host, "iptables -I INPUT -p tcp --dport 22 -j DROP", "iptables -D INPUT 1"):
        assert f"{host.address}: SSH on port 22 is unreachable" in refusal(glmctl)


def test_a_stopped_engine(glmctl):
    host = glmctl.describe(2).hosts[1]
    with while_(host, "lab-engine stop", "lab-engine start"):
        assert f"{host.address}: the Docker engine does not answer" in refusal(glmctl)


def test_a_login_without_docker_or_sudo(glmctl, lab):
    glmctl.describe(2, ssh={"user": "guest", "key": lab.key, "known_hosts": lab.known_hosts})
    assert "usermod -aG docker" in refusal(glmctl)


def test_an_unknown_host_key_needs_the_flag(glmctl, lab, tmp_path):
    glmctl.describe(1, ssh={"user": "root", "key": lab.key, "known_hosts": tmp_path / "known"})
    fingerprint = glmctl.hosts[0].run("ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key").split()[1]
    assert fingerprint in refusal(glmctl)
    assert fingerprint in glmctl("swarm", "up", "--dry-run", "--accept-host-keys").stderr
    assert "known" not in glmctl("swarm", "up", "--dry-run").stderr


def test_a_missing_mount(glmctl):
    first, second = glmctl.describe(2, mounts=["/data set:/data"]).hosts
    with while_(first, "mkdir '/data set'", "rmdir '/data set'"):
        assert f"{second.address}: the mount /data set does not exist" in refusal(glmctl)


def test_a_missing_device(glmctl, lab):
    host = lab.hosts[0]
    glmctl.describe(1, accelerator="cambricon", nodes=[{"host": host.address, "slots": 2}])
    with while_(host, "mknod /dev/cambricon_dev0 c 1 3", "rm /dev/cambricon_dev0"):
        assert "has 1 of 2 devices; missing: /dev/cambricon_dev1" in refusal(glmctl)


def test_a_full_disk(glmctl):
    host = glmctl.describe(1, storage="/mnt").hosts[0]
    with while_(host, "mount -t tmpfs -o size=1m full /mnt", "umount /mnt"):
        assert f"{host.address}: the disk under /mnt is full" in refusal(glmctl)


def test_a_subnet_that_overlaps_the_hosts_own(glmctl, lab):
    subnet = ip_network(f"{lab.hosts[0].address}/16", strict=False)
    glmctl.describe(2, network={"subnet": str(subnet)})
    assert f"the subnet {subnet} overlaps the hosts' own" in refusal(glmctl)


def test_encryption_on_a_kernel_without_ipsec(glmctl):
    """The kernel's lists are simulated, so that this holds whatever kernel the lab runs on."""
    host = glmctl.describe(1, network={"encrypted": True}).hosts[0]
    lists = "/lib/modules/$(uname -r)"
    write = f"echo kernel/crypto/gcm.ko | tee {lists}/modules.builtin {lists}/modules.dep"
    with while_(host, f"mkdir -p {lists} && {write}", f"rm -r {lists}"):
        assert "needs IPsec, and the kernel lacks xfrm_user, esp4, xt_policy" in refusal(glmctl)


def test_an_image_that_is_nowhere(glmctl):
    glmctl.describe(1, image="no-such-image:1")
    assert "no-such-image:1 is on none of the hosts" in refusal(glmctl)


def test_someone_elses_swarm_is_neither_taken_nor_taken_down(glmctl):
    host = glmctl.describe(2).hosts[1]
    with while_(
        host, f"docker swarm init --advertise-addr {host.address}", "docker swarm leave -f"
    ):
        assert f"{host.address}: is in someone else's swarm" in refusal(glmctl)
        assert glmctl.json("swarm down")["changes"] == []
        assert host.run(TRACES) == "active"
    host.run("docker network rm docker_gwbridge", check=False)


def test_a_ready_image_without_sshd_is_named(glmctl, lab):
    glmctl.describe(1, image={"name": lab.base_image, "builder": lab.engine_url})
    assert "has no sshd, ssh, Python 3.6" in glmctl("swarm", "up", code=1).stderr


@pytest.mark.long
def test_a_host_of_another_cluster_with_the_same_name(glmctl, lab):
    theirs = lab.hosts[1]
    glmctl.describe([theirs]).up()
    glmctl.describe(1).up()
    glmctl.describe(2)
    for command in ("up", "down"):
        assert f"{theirs.address}: is in another swarm" in glmctl("swarm", command, code=2).stderr
    glmctl.describe([theirs])("swarm", "down")


def test_a_dead_overlay_fails_the_proof(glmctl):
    host = glmctl.describe(2).hosts[1]
    with while_(
        host,
        "iptables -t raw -I PREROUTING -p udp --dport 4789 -j DROP",
        "iptables -t raw -F PREROUTING",
    ):
        told = glmctl("swarm", "up", code=1).stderr
    assert f"error: {host.address}: " in told
    assert "4789/udp" in told
