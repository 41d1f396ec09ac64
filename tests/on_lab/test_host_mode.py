"""The hosts' own network, no `storage`, a login that needs sudo, a jump host and an archive."""

import gzip
import shutil

import docker
import pytest

from tests.support.glmctl import eventually
from tests.support.sysfs import port_script

pytestmark = pytest.mark.lab


@pytest.fixture(scope="module")
def settings(glmctl, lab):
    image = glmctl.describe(2).json("image build")["image"]
    engine = docker.DockerClient(lab.engine_url, version="auto")
    built = engine.images.get(image)
    built.tag("vendor/neuware", "test")
    with gzip.open(glmctl.path.parent / "vendor.tar.gz", "wb", compresslevel=1) as archive:
        archive.writelines(engine.api.get_image("vendor/neuware:test"))
    engine.images.remove("vendor/neuware:test")

    lab.hosts[0].run(
        "mkdir -p /shared/work; echo mine > /shared/work/hostfile.txt;"
        "echo 'export ACTIVATED=yes' > /shared/work/activate"
    )
    for host in lab.hosts[:2]:
        host.run("mknod /dev/extra c 1 3")
    known_hosts = shutil.copy(lab.known_hosts, glmctl.path.parent)
    jump = f"guest@{lab.hosts[3].address}"
    yield {
        "ssh": {"user": "ops", "key": lab.key, "known_hosts": known_hosts, "jump": jump},
        "image": {"archive": "vendor.tar.gz"},
        "network": {"mode": "host"},
        "container": {"memlock": "8mb", "workdir": "/work", "activate": "activate"},
        "mounts": ["/shared/work:/work"],
        "storage": None,
        "nodes": [{"host": host.address, "devices": ["/dev/extra"]} for host in lab.hosts[:2]],
    }
    for host in lab.hosts[:2]:
        host.run("rm /dev/extra; docker rmi -f vendor/neuware:test")


def test_sync_loads_the_archive_once(glmctl, settings):
    glmctl.describe(2, **settings)
    assert [row["host"] for row in glmctl.json("image sync")["changes"]] == [
        host.address for host in glmctl.hosts
    ]
    assert glmctl.json("image sync")["changes"] == []


def test_containers_reach_each_other_by_name(glmctl):
    first, second = glmctl.hosts
    glmctl.up()
    assert glmctl.up() == {}
    assert [n["address"] for n in glmctl.json("swarm status")["nodes"]] == [
        first.address,
        second.address,
    ]
    assert second.run("ss -Hltn sport = 2222").split()[3] == f"{second.address}:2222"
    script = "echo $(hostname) $ACTIVATED $MASTER_ADDR $GLOO_SOCKET_IFNAME $(ls /dev/extra)"
    result = glmctl("launch", "--", "ssh", glmctl.container(second), script)
    assert result.stdout == f"{glmctl.container(second)} yes {first.address} eth0 /dev/extra\n"


def test_a_rank_gets_its_own_hosts_rdma_ports(glmctl):
    """The ports are simulated: a tmpfs hides each lab host's /sys/class while glmctl looks."""
    first, second = glmctl.hosts
    try:
        for host, device, gid in ((first, "mlx5_0", 3), (second, "mlx5_4", 5)):
            ports = port_script("/sys/class/infiniband", device, gid=gid)
            host.run(f"mount -t tmpfs simulated /sys/class && {ports}")
        glmctl.up()
    finally:
        for host in glmctl.hosts:
            host.run("umount /sys/class", check=False)
    # As DeepSpeed forwards the first host's values.
    exports = "export NCCL_IB_HCA=$NCCL_IB_HCA; export NCCL_IB_GID_INDEX=$NCCL_IB_GID_INDEX; "
    rank = r"echo \$NCCL_IB_HCA \$NCCL_IB_GID_INDEX NCCL INFO Using network Socket"
    line = f'ssh {glmctl.container(second)} "{exports}{rank} # deepspeed.launcher.launch"'
    result = glmctl("launch", "--", "sh", "-c", line)
    assert result.stdout.split()[:2] == ["=mlx5_4:1", "5"]
    assert "has no /dev/infiniband" in result.stderr
    assert "fell back to TCP sockets" in result.stderr
    assert "=mlx5_4:1" in glmctl("launch", "--dry-run", "--", "true").stdout


def test_records_and_checkpoints_outlive_down_without_storage(glmctl, settings):
    save = "hostname > $GLMCTL_SAVE_DIR/shard; echo saved"
    (glmctl.path.parent / "code").mkdir()
    (glmctl.path.parent / "code/save.sh").write_text(save)
    run = glmctl.json("launch", "--run-on", "all", "--code", "code", "--", "sh", "save.sh")
    glmctl("swarm", "down")
    assert glmctl.hosts[0].run("ls -A /shared/work; cat /shared/work/hostfile.txt").split() == [
        *("activate", "hostfile.txt"),
        "mine",
    ]
    assert "not up" in glmctl("runs", code=2).stderr

    changed = {"network": {"subnet": "10.99.0.0/26"}, "nodes": settings["nodes"][::-1]}
    glmctl.describe(2, **(settings | changed)).up()
    assert glmctl("logs", run["id"]).stdout.count("saved") == 2
    for host in glmctl.hosts:
        assert glmctl.inside(host, f"cat {run['save_dir']}/shard") == glmctl.container(host)


@pytest.mark.long
def test_the_network_mode_can_change_under_a_cluster(glmctl, settings):
    glmctl.describe(2, **settings).up()
    for host in glmctl.hosts:
        eventually(lambda host=host: "glm_multi_node" not in host.run("docker network ls"), 30)
    assert glmctl.json("launch", "--", "true")["state"] == "succeeded"
